-- The truth. Rows are added, and deleted only by `shred.rs`. `body` is a packed entry.
-- With row ids, bodies are appended, and a commit writes fewer pages than if they were sorted by run.
CREATE TABLE entries (
    run INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (run, seq)
) STRICT;

-- The rest is written in the same transaction as the entries that it follows from.
CREATE TABLE runs (
    key INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    parent TEXT,
    started_at INTEGER NOT NULL,
    status TEXT NOT NULL DEFAULT 'running',
    ended_at INTEGER,
    input_tokens INTEGER NOT NULL DEFAULT 0,
    output_tokens INTEGER NOT NULL DEFAULT 0,
    nano_usd INTEGER NOT NULL DEFAULT 0,
    busy INTEGER NOT NULL DEFAULT 0,
    wake_at INTEGER
) STRICT;
CREATE INDEX outermost_runs ON runs (key) WHERE parent IS NULL;
CREATE INDEX runs_by_status ON runs (status);
CREATE INDEX runs_by_name ON runs (name);
CREATE INDEX busy_runs ON runs (key) WHERE busy;
CREATE INDEX timers ON runs (wake_at) WHERE wake_at IS NOT NULL;

CREATE TABLE audit (
    at INTEGER NOT NULL,
    run INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    PRIMARY KEY (at, run, seq)
) STRICT, WITHOUT ROWID;

-- A letter is added in its sender's commit, and removed in the commit of what it caused.
CREATE TABLE letters (
    number INTEGER PRIMARY KEY,
    recipient TEXT NOT NULL,
    body TEXT NOT NULL
) STRICT;
CREATE INDEX letters_by_recipient ON letters (recipient);
