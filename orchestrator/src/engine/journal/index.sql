-- `indexed` is 0 for a run of format 1, until its journal has been read once to fill in what follows.
ALTER TABLE runs ADD COLUMN indexed INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN caller TEXT NOT NULL DEFAULT '';
ALTER TABLE runs ADD COLUMN scope TEXT;
-- JSON lists. `asks` is null while no node waits for a person.
ALTER TABLE runs ADD COLUMN granted_scopes TEXT;
ALTER TABLE runs ADD COLUMN asks TEXT;
CREATE INDEX unindexed_runs ON runs (key) WHERE NOT indexed;
CREATE INDEX asking_runs ON runs (key) WHERE asks IS NOT NULL;
CREATE INDEX runs_by_short_id ON runs (substr(id, -8));
CREATE INDEX runs_by_parent ON runs (parent) WHERE parent IS NOT NULL;
CREATE INDEX ended_runs ON runs (ended_at) WHERE parent IS NULL AND ended_at IS NOT NULL;

-- The lists of tenants and scopes. A label that is not `lasting` is replaced when the run's state changes.
CREATE TABLE labels (
    label TEXT NOT NULL,
    run INTEGER NOT NULL,
    lasting INTEGER NOT NULL,
    PRIMARY KEY (label, run)
) STRICT, WITHOUT ROWID;
CREATE INDEX labels_by_run ON labels (run, lasting);

CREATE TABLE value_owners (
    hash TEXT NOT NULL,
    run INTEGER NOT NULL,
    PRIMARY KEY (hash, run)
) STRICT, WITHOUT ROWID;
CREATE INDEX values_by_owner ON value_owners (run);

-- Large values that may have no owner: one was erased, or the first has not committed yet.
CREATE TABLE loose_values (hash TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;

CREATE INDEX audit_by_run ON audit (run);

-- What the audit log keeps of erased runs. `body` is an entry without its text, with its run and caller.
CREATE TABLE erased_audit (at INTEGER NOT NULL, body TEXT NOT NULL) STRICT;
CREATE INDEX erased_audit_by_time ON erased_audit (at);

ALTER TABLE letters ADD COLUMN sender INTEGER;
