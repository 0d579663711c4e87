CREATE TABLE meta (salt bigint NOT NULL);
INSERT INTO meta VALUES (('x' || md5(gen_random_uuid()::text))::bit(64)::bigint);

-- One row for each commit. `key` and `tail` are the halves of the task's id.
CREATE TABLE log (
    key bigint, tail bigint, seq bigint, replica bigint NOT NULL, body bytea NOT NULL,
    PRIMARY KEY (key, tail, seq)
);

CREATE TABLE tasks (
    key bigint, tail bigint, class bigint NOT NULL, version bigint NOT NULL, open bigint NOT NULL,
    undelivered bigint NOT NULL, created_at bigint NOT NULL, status_at bigint NOT NULL, progress_at bigint NOT NULL,
    cost bigint NOT NULL, bytes_before bigint NOT NULL, bytes_after bigint NOT NULL,
    context_id text NOT NULL,
    -- The context's fingerprint, unless the task opened the context.
    joined bigint,
    message_id text NOT NULL, remote_task_id text NOT NULL, remote_context_id text NOT NULL,
    parent_key bigint, parent_tail bigint, root_key bigint, root_tail bigint, lineage text,
    -- The lease: it lasts while this replica has its row in `replicas`. With `version`, it fences commits.
    holder bigint,
    ticket bytea,
    PRIMARY KEY (key, tail)
) WITH (fillfactor = 85);
CREATE INDEX tasks_by_class ON tasks (class, status_at, key, tail);
CREATE INDEX tasks_by_context ON tasks (joined, status_at) WHERE joined IS NOT NULL;
CREATE INDEX tasks_by_parent ON tasks (parent_key) WHERE parent_key IS NOT NULL;
CREATE INDEX tasks_by_message ON tasks (left(message_id, 128));
CREATE INDEX tasks_by_remote ON tasks (left(remote_task_id, 128)) WHERE remote_task_id <> '';
CREATE UNIQUE INDEX tasks_by_ticket ON tasks (ticket) WHERE ticket IS NOT NULL;
CREATE INDEX tasks_open ON tasks (key, tail, holder) WHERE open = 1;

CREATE TABLE classes (
    id bigint PRIMARY KEY, caller text NOT NULL, principal text NOT NULL, anonymous bigint NOT NULL,
    agent text NOT NULL, flow bigint NOT NULL, state text NOT NULL, reason text, tasks bigint NOT NULL
) WITH (fillfactor = 50);
CREATE INDEX classes_by_principal ON classes USING hash (principal);
-- Sessions run with enable_seqscan off. A filter with no index would add that penalty to every plan,
-- and the planner would no longer tell the good from the bad.
CREATE INDEX classes_by_state ON classes (state, agent, caller, reason);

-- Rows are added under a lock that lasts until the commit, so they become visible in order.
CREATE TABLE changes (
    pos bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    key bigint NOT NULL, tail bigint NOT NULL, state text NOT NULL, at bigint NOT NULL
);

CREATE TABLE rollups (
    grain bigint, start bigint, agent text, caller text, flow bigint, state text, bin bigint,
    tasks bigint NOT NULL, cost double precision NOT NULL, bytes_before bigint NOT NULL, bytes_after bigint NOT NULL,
    PRIMARY KEY (grain, start, agent, caller, flow, state, bin)
) WITH (fillfactor = 70);

CREATE TABLE replicas (id bigint PRIMARY KEY, expires_at timestamptz NOT NULL);

CREATE TABLE inbox (
    pos bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    key bigint NOT NULL, tail bigint NOT NULL, command text NOT NULL, posted_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE documents (kind text, name text, version bigint NOT NULL, body text NOT NULL, PRIMARY KEY (kind, name));

CREATE TABLE accounts (account text PRIMARY KEY, total bigint NOT NULL, used_at bigint NOT NULL);
CREATE INDEX accounts_by_use ON accounts (used_at);

CREATE TABLE charges (
    account text, item text, amount bigint NOT NULL, previous bigint NOT NULL, PRIMARY KEY (account, item)
);
