// A log of format 1, as SQL. Never edit it: every release must go on opening what this makes.
#pragma once

namespace emulator::store {

inline constexpr const char* kFormat1Log = R"sql(
PRAGMA application_id = 1398161733;
PRAGMA user_version = 1;
CREATE TABLE runs (
  id INTEGER PRIMARY KEY,
  started TEXT NOT NULL,
  command TEXT NOT NULL,
  policies TEXT NOT NULL,
  seed TEXT NOT NULL,
  instructions INTEGER,
  state_digest TEXT,
  exit_reason TEXT,
  machine_revision INTEGER NOT NULL,
  full_seed TEXT NOT NULL,
  guest_start_time INTEGER NOT NULL,
  reached INTEGER NOT NULL DEFAULT 0,
  replay_of INTEGER REFERENCES runs
);
CREATE TABLE armed (
  run_id INTEGER NOT NULL REFERENCES runs,
  policy TEXT NOT NULL,
  instruction INTEGER NOT NULL
);
CREATE TABLE violations (
  id INTEGER PRIMARY KEY,
  run_id INTEGER NOT NULL REFERENCES runs,
  instruction INTEGER NOT NULL,
  cpu INTEGER NOT NULL,
  policy TEXT NOT NULL,
  rule TEXT NOT NULL,
  action TEXT NOT NULL,
  count INTEGER NOT NULL,
  rip TEXT NOT NULL,
  symbol TEXT,
  pid INTEGER,
  process TEXT,
  address TEXT,
  physical TEXT,
  detail TEXT
);
CREATE INDEX violations_by_run ON violations (run_id);
CREATE TABLE measurements (
  id INTEGER PRIMARY KEY,
  run_id INTEGER NOT NULL REFERENCES runs,
  instruction INTEGER NOT NULL,
  pid INTEGER,
  process TEXT,
  path TEXT,
  algorithm TEXT NOT NULL,
  digest TEXT NOT NULL,
  verdict TEXT NOT NULL,
  purpose TEXT,
  aggregate TEXT
);
CREATE TABLE inputs (
  id INTEGER PRIMARY KEY,
  run_id INTEGER NOT NULL REFERENCES runs,
  instruction INTEGER NOT NULL,
  time INTEGER NOT NULL,
  kind INTEGER NOT NULL,
  data BLOB NOT NULL
);
CREATE INDEX inputs_by_run ON inputs (run_id);
CREATE TABLE unarmed (
  run_id INTEGER NOT NULL REFERENCES runs,
  policy TEXT NOT NULL,
  rule TEXT,
  reason TEXT NOT NULL
);
CREATE TABLE protected (
  run_id INTEGER NOT NULL REFERENCES runs,
  instruction INTEGER NOT NULL,
  pid INTEGER,
  process TEXT,
  path TEXT,
  cause TEXT NOT NULL
);
CREATE TABLE relaxations (
  run_id INTEGER NOT NULL REFERENCES runs,
  policy TEXT NOT NULL,
  rule TEXT NOT NULL,
  kind TEXT NOT NULL,
  symbol TEXT,
  module TEXT,
  reason TEXT,
  count INTEGER
);
CREATE TABLE settings (
  run_id INTEGER NOT NULL REFERENCES runs,
  name TEXT NOT NULL,
  value BLOB NOT NULL,
  PRIMARY KEY (run_id, name)
) WITHOUT ROWID;
CREATE TABLE files (
  run_id INTEGER NOT NULL REFERENCES runs,
  name TEXT NOT NULL,
  path BLOB NOT NULL,
  digest TEXT NOT NULL,
  kept INTEGER NOT NULL,
  PRIMARY KEY (run_id, name)
) WITHOUT ROWID;
CREATE TABLE contents (
  digest TEXT NOT NULL,
  number INTEGER NOT NULL,
  piece TEXT NOT NULL REFERENCES pieces,
  PRIMARY KEY (digest, number)
) WITHOUT ROWID;
CREATE TABLE pieces (
  digest TEXT PRIMARY KEY,
  data BLOB NOT NULL
);
CREATE TABLE digests (
  run_id INTEGER NOT NULL REFERENCES runs,
  instruction INTEGER NOT NULL,
  at_end INTEGER NOT NULL,
  component TEXT NOT NULL,
  digest TEXT NOT NULL,
  PRIMARY KEY (run_id, instruction, at_end, component)
) WITHOUT ROWID;
CREATE TABLE replaced_blocks (
  id INTEGER PRIMARY KEY,
  run_id INTEGER NOT NULL REFERENCES runs,
  image BLOB NOT NULL,
  position INTEGER NOT NULL,
  data BLOB NOT NULL
);
INSERT INTO runs VALUES (1, '2026-01-02T03:04:05Z', 'sva-emu --kernel vmlinuz --seed 7', 'mmu', '7',
  900, '00112233445566778899aabbccddeeff', 'poweroff', 1,
  '0000000000000000000000000000000000000000000000000000000000000007', 1735689600, 700, NULL);
INSERT INTO armed VALUES (1, 'mmu', 100);
INSERT INTO violations VALUES (1, 1, 500, 1, 'mmu', 'code-write', 'denied', 3, '0xffffffffc0001010',
  'poke+0x10', 81, 'insmod', '0xffffffff81000040', '0x1000040', 'wrote 1 byte');
INSERT INTO measurements VALUES (1, 1, 600, 81, 'sh', '/bin/true', 'sha256', 'abcd', 'allowed',
  'program', 'ef01');
INSERT INTO inputs VALUES (1, 1, 400, 450, 1, X'6c730a');
INSERT INTO unarmed VALUES (1, 'cfi', NULL, 'no symbols');
INSERT INTO settings VALUES (1, 'cpus', X'32');
INSERT INTO files VALUES (1, 'kernel', X'2f6b',
  '6923dd1bc0460082c5d55a831908c24a282860b7f1cd6c2b79cf1bc8857c639c', 1);
INSERT INTO files VALUES (1, 'guest', X'2f64', 'abcd', 0);
INSERT INTO pieces VALUES ('6923dd1bc0460082c5d55a831908c24a282860b7f1cd6c2b79cf1bc8857c639c',
  X'28b52ffd24063100006b65726e656c18d08aee');
INSERT INTO contents SELECT digest, 0, digest FROM pieces;
INSERT INTO digests VALUES (1, 900, 1, 'ram', 'ef01');
INSERT INTO replaced_blocks VALUES (1, 1, X'2f64', 4096, X'28b52ffd24031900006f6c641440866c');
)sql";

}  // namespace emulator::store
