// Preloaded into OpenSSH's ssh-keygen, ssh-add, ssh-agent and ssh, when they are signed with one
// application key. A private key then passes through the kernel only as ciphertext, whether to a
// file or to the agent. Without the `ghost` policy it changes nothing.
#define _GNU_SOURCE
#include <errno.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <poll.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "ghost.h"

static const char kBegin[] = "-----BEGIN OPENSSH PRIVATE KEY-----\n";
static const char kEnd[] = "-----END OPENSSH PRIVATE KEY-----\n";
static const char kMagic[] = "SSH key under application key, 1\n";

enum {
  kBeginSize = sizeof kBegin - 1,
  kEndSize = sizeof kEnd - 1,
  kLargest = 1 << 16,
  kLengthPrefix = 4,  // of a message to the agent
};
enum kind { kFile = 'F', kMessage = 'M' };

// The ciphertext follows. OpenSSH compares what it reads with the file's size, so this is just as
// long as the two lines of armour, which are left out.
struct __attribute__((packed)) record {
  char magic[sizeof kMagic - 1];
  uint8_t kind;
  uint32_t size;
  unsigned char nonce[16];
  unsigned char tag[16];
};
_Static_assert(sizeof(struct record) == kBeginSize + kEndSize, "a key file keeps its size");

// Plain text that did not fit the caller's buffer. These programs have one thread.
static struct {
  int file;
  unsigned char* bytes;
  size_t size, taken;
} pending;

static int fail(int error) {
  errno = error;
  return -1;
}

static ssize_t plain_read(int file, void* buffer, size_t size) {
  return readv(file, &(struct iovec){buffer, size}, 1);
}

static ssize_t plain_write(int file, const void* buffer, size_t size) {
  return writev(file, &(struct iovec){(void*)buffer, size}, 1);
}

static int transfer_all(int file, unsigned char* bytes, size_t size, short direction) {
  while (size > 0) {
    const ssize_t done =
        direction == POLLIN ? plain_read(file, bytes, size) : plain_write(file, bytes, size);
    if (done == 0 || (done > 0 && (size_t)done > size)) return fail(EIO);
    if (done > 0) {
      bytes += done;
      size -= done;
    } else if (errno == EAGAIN) {
      poll(&(struct pollfd){.fd = file, .events = direction}, 1, -1);
    } else if (errno != EINTR) {
      return -1;
    }
  }
  return 0;
}

// AES-SIV, with all of the record before its tag as associated data.
static int apply_cipher(struct record* record, int encrypt, const void* from, unsigned char* to) {
  unsigned char key[GHOST_KEY_SIZE];
  if (ghost_get_key(key) != 0) return -1;
  EVP_CIPHER* siv = EVP_CIPHER_fetch(NULL, "AES-128-SIV", NULL);
  EVP_CIPHER_CTX* context = EVP_CIPHER_CTX_new();
  int size;
  const int worked =
      siv != NULL && context != NULL && EVP_CipherInit_ex(context, siv, NULL, key, NULL, encrypt) &&
      (encrypt ||
       EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_SET_TAG, sizeof record->tag, record->tag) == 1) &&
      EVP_CipherUpdate(context, NULL, &size, (void*)record, offsetof(struct record, tag)) &&
      EVP_CipherUpdate(context, to, &size, from, (int)record->size) &&
      EVP_CipherFinal_ex(context, to, &size) &&
      (!encrypt ||
       EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_GET_TAG, sizeof record->tag, record->tag) == 1);
  EVP_CIPHER_CTX_free(context);
  EVP_CIPHER_free(siv);
  OPENSSL_cleanse(key, sizeof key);
  return worked ? 0 : fail(EBADMSG);
}

static int write_record(int file, enum kind kind, const void* plain, size_t size) {
  if (size > kLargest) return fail(EFBIG);
  struct record* record = malloc(sizeof *record + size);
  if (record == NULL) return -1;
  *record = (struct record){.kind = kind, .size = size};
  memcpy(record->magic, kMagic, sizeof record->magic);
  const int failed = ghost_random(record->nonce, sizeof record->nonce) != 0 ||
                     apply_cipher(record, 1, plain, (unsigned char*)(record + 1)) != 0 ||
                     transfer_all(file, (void*)record, sizeof *record + size, POLLOUT) != 0;
  free(record);
  return failed ? -1 : 0;
}

static int starts_with(const void* bytes, size_t size, const char* text) {
  return size >= strlen(text) && memcmp(bytes, text, strlen(text)) == 0;
}

static int is_private_key(const char* text, size_t size) {
  return starts_with(text, size, "-----BEGIN ") &&
         memmem(text, size < 64 ? size : 64, "PRIVATE KEY-----", 16) != NULL;
}

// The agent protocol's two requests to add an identity, each followed by the key's type.
static int adds_identity(const unsigned char* bytes, size_t size) {
  enum { kAdd = 17, kAddConstrained = 25, kType = 1 + kLengthPrefix };
  return size > kType && (bytes[0] == kAdd || bytes[0] == kAddConstrained) &&
         memcmp(bytes + 1, "\0\0\0", 3) == 0 &&
         (starts_with(bytes + kType, size - kType, "ssh-") ||
          starts_with(bytes + kType, size - kType, "ecdsa-") ||
          starts_with(bytes + kType, size - kType, "sk-"));
}

ssize_t write(int file, const void* buffer, size_t size) {
  const char* text = buffer;
  const int is_message = adds_identity(buffer, size);
  if (!(is_message || is_private_key(text, size)) || !ghost_available()) {
    return plain_write(file, buffer, size);
  }
  if (is_message) return write_record(file, kMessage, buffer, size) == 0 ? (ssize_t)size : -1;
  // Any other form of key is refused rather than written in the clear.
  if (size <= kBeginSize + kEndSize || !starts_with(text, size, kBegin) ||
      !starts_with(text + size - kEndSize, kEndSize, kEnd)) {
    return fail(EPERM);
  }
  return write_record(file, kFile, text + kBeginSize, size - kBeginSize - kEndSize) == 0
             ? (ssize_t)size
             : -1;
}

// `seen` is the start of a record. Reads the rest, and leaves its plain text pending.
static int open_record(int file, const unsigned char* seen, size_t seen_size) {
  struct record record;
  memcpy(&record, seen, sizeof record);
  const size_t have = seen_size - sizeof record;
  if (record.size > kLargest || have > record.size) return fail(EBADMSG);
  const size_t begin = record.kind == kFile ? kBeginSize : 0;
  const size_t end = record.kind == kFile ? kEndSize : 0;
  const size_t size = begin + record.size + end;
  unsigned char* cipher = malloc(record.size);
  unsigned char* plain = malloc(size);
  int failed = cipher == NULL || plain == NULL;
  if (!failed) {
    memcpy(cipher, seen + sizeof record, have);
    memcpy(plain, kBegin, begin);
    memcpy(plain + size - end, kEnd, end);
    failed = transfer_all(file, cipher + have, record.size - have, POLLIN) != 0 ||
             apply_cipher(&record, 0, cipher, plain + begin) != 0;
  }
  free(cipher);
  if (failed) {
    free(plain);
    return -1;
  }
  OPENSSL_clear_free(pending.bytes, pending.size);
  pending = (typeof(pending)){.file = file, .bytes = plain, .size = size};
  return 0;
}

static size_t take_pending(unsigned char* buffer, size_t size) {
  if (size > pending.size - pending.taken) size = pending.size - pending.taken;
  memcpy(buffer, pending.bytes + pending.taken, size);
  pending.taken += size;
  if (pending.taken == pending.size) {
    OPENSSL_clear_free(pending.bytes, pending.size);
    pending.bytes = NULL;
  }
  return size;
}

ssize_t read(int file, void* buffer, size_t size) {
  unsigned char* bytes = buffer;
  if (pending.bytes != NULL && pending.file == file) return take_pending(bytes, size);
  const ssize_t got = plain_read(file, buffer, size);
  for (ssize_t start = 0; start <= kLengthPrefix; start += kLengthPrefix) {
    if (got < start + (ssize_t)sizeof(struct record) ||
        !starts_with(bytes + start, got - start, kMagic)) {
      continue;
    }
    if (open_record(file, bytes + start, got - start) != 0) return -1;
    return start + take_pending(bytes + start, size - start);
  }
  return got;
}

// What _FORTIFY_SOURCE makes of read.
ssize_t __read_chk(int file, void* buffer, size_t size, size_t room) {
  if (size > room) abort();
  return read(file, buffer, size);
}
