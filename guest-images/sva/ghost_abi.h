// How a guest program asks the `ghost` policy for a service. Plain C, for guest and emulator alike.
//
// A call is CPUID in user mode, which is harmless where nobody listens.
//
//   in   EAX = SVA_GHOST_LEAF, ECX = the operation, RDI, RSI, RDX = its arguments
//   out  EAX = SVA_GHOST_ANSWERED, EBX = the status, EDX:ECX = the value
//
// With anything else in EAX, nobody answered. Any operation but the probe makes the caller a
// protected process, with only the ranges that it asks for in ghost memory. Values travel in
// registers, so a call touches no memory and cannot fault.
#ifndef SVA_GHOST_ABI_H
#define SVA_GHOST_ABI_H

// In the range that processors leave to hypervisors.
#define SVA_GHOST_LEAF 0x47485354U
#define SVA_GHOST_ANSWERED 0x74736f68U

// Rises when an operation is added. None ever changes.
#define SVA_GHOST_VERSION 1U
#define SVA_GHOST_KEY_BYTES 32U

// Operations

// The value is SVA_GHOST_VERSION.
#define SVA_GHOST_PROBE 0U
// RDI = the first page, RSI = the size in bytes: whole pages of private, anonymous memory that the
// caller has mapped. They become ghost memory, and read as zeros.
#define SVA_GHOST_ALLOCATE 1U
// RDI and RSI as above, all ghost memory. It becomes ordinary memory; what it held is lost.
#define SVA_GHOST_FREE 2U
// RDI = a function, which may then run as a signal handler.
#define SVA_GHOST_PERMIT 3U
// RDI = an offset into the application key, a multiple of 8. The value is the 8 bytes there.
#define SVA_GHOST_KEY 4U
// The value is 8 random bytes that the kernel can neither see nor choose.
#define SVA_GHOST_RANDOM 5U

// For the code that `sva-emu sign` puts at a program's entry.

// RDI, RSI, RDX = the next 24 bytes of the program's signature.
#define SVA_GHOST_PRESENT 6U
// RDI = an address in the program as linked, a multiple of 8. The value decrypts the 8 bytes there.
#define SVA_GHOST_CODE_STREAM 7U
// The signature has been presented, and the program is about to begin.
#define SVA_GHOST_BEGIN 8U

// Statuses

#define SVA_GHOST_OK 0U
#define SVA_GHOST_UNKNOWN_OPERATION 1U
#define SVA_GHOST_BAD_ARGUMENT 2U
#define SVA_GHOST_NO_KEY 3U  // the program is not signed, or not verified
#define SVA_GHOST_NO_ROOM 4U

#endif
