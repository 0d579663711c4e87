CREATE TABLE meta (
    salt INTEGER NOT NULL,
    -- The catalog reflects the log up to this position.
    filed INTEGER NOT NULL,
    -- Written to find out whether a full disk has room again.
    probe BLOB
);
INSERT INTO meta VALUES (random(), 0, NULL);

-- One row for each commit, and the only table that a commit writes.
CREATE TABLE log (
    pos INTEGER PRIMARY KEY,
    key INTEGER,
    -- The task's commit before this one, or 0.
    prev INTEGER,
    seq INTEGER,
    -- Set if the commit changed the state.
    state TEXT,
    at INTEGER,
    ticket BLOB,
    body BLOB
);

-- No constraints: a statement that could fail on one would pay for a journal of its own.
CREATE TABLE tasks (
    key INTEGER PRIMARY KEY, tail INTEGER, class INTEGER, version INTEGER, open INTEGER, undelivered INTEGER,
    created_at INTEGER, status_at INTEGER, progress_at INTEGER,
    cost INTEGER, bytes_before INTEGER, bytes_after INTEGER,
    context_id TEXT,
    -- The context's fingerprint, unless the task opened the context.
    joined INTEGER,
    message_id TEXT, remote_task_id TEXT, remote_context_id TEXT,
    parent_key INTEGER, parent_tail INTEGER, root_key INTEGER, root_tail INTEGER, lineage TEXT,
    -- The task's last commit, and its page of `digests`.
    head INTEGER, page INTEGER
);
CREATE INDEX tasks_by_class ON tasks (class, status_at);
CREATE INDEX tasks_by_context ON tasks (joined, status_at) WHERE joined IS NOT NULL;
CREATE INDEX tasks_by_parent ON tasks (parent_key) WHERE parent_key IS NOT NULL;
CREATE INDEX tasks_open ON tasks (key) WHERE open = 1;

CREATE TABLE digests (page INTEGER PRIMARY KEY, body BLOB NOT NULL);

CREATE TABLE classes (
    id INTEGER PRIMARY KEY, caller TEXT NOT NULL, principal TEXT NOT NULL, anonymous INTEGER NOT NULL,
    agent TEXT NOT NULL, flow INTEGER NOT NULL, state TEXT NOT NULL, reason TEXT, tasks INTEGER NOT NULL
);
CREATE INDEX classes_by_principal ON classes (principal);

CREATE VIEW changes AS
    SELECT l.pos, t.key, t.tail, l.state, l.at FROM log l CROSS JOIN tasks t
    WHERE t.key = l.key AND l.state IS NOT NULL AND l.pos <= (SELECT filed FROM meta);

CREATE TABLE rollups (
    grain INTEGER, start INTEGER, agent TEXT, caller TEXT, flow INTEGER, state TEXT, bin INTEGER,
    tasks INTEGER, cost REAL, bytes_before INTEGER, bytes_after INTEGER,
    PRIMARY KEY (grain, start, agent, caller, flow, state, bin)
) WITHOUT ROWID;

CREATE TABLE documents (kind TEXT, name TEXT, version INTEGER NOT NULL, body TEXT NOT NULL, PRIMARY KEY (kind, name));

CREATE TABLE accounts (account TEXT PRIMARY KEY, total INTEGER NOT NULL, used_at INTEGER NOT NULL) WITHOUT ROWID;
CREATE INDEX accounts_by_use ON accounts (used_at);

CREATE TABLE charges (
    account TEXT, item TEXT, amount INTEGER NOT NULL, previous INTEGER NOT NULL, PRIMARY KEY (account, item)
) WITHOUT ROWID;
