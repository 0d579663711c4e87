CREATE TABLE meta (salt bigint NOT NULL);
INSERT INTO meta VALUES (('x' || md5(gen_random_uuid()::text))::bit(64)::bigint);

-- One row for each commit. `key` and `tail` are the halves of the task's id.
CREATE TABLE log (
    key bigint, tail bigint, seq bigint, replica bigint NOT NULL, body bytea NOT NULL,
    PRIMARY KEY (key, tail, seq)
);
-- The default compression, pglz, costs several times as much as the rest of a large commit.
DO $$ BEGIN
    EXECUTE 'ALTER TABLE log ALTER body SET COMPRESSION lz4';
EXCEPTION WHEN feature_not_supported OR syntax_error THEN
    ALTER TABLE log ALTER body SET STORAGE EXTERNAL;
END $$;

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
    -- It is 0 for an open task that was let go, and NULL for a closed one.
    holder bigint,
    -- Another replica has read the task as it grew, and wants hints.
    watched bigint NOT NULL DEFAULT 0,
    ticket bytea,
    PRIMARY KEY (key, tail)
) WITH (fillfactor = 85);
CREATE INDEX tasks_by_class ON tasks (class, status_at, key, tail);
CREATE INDEX tasks_by_context ON tasks (joined, status_at) WHERE joined IS NOT NULL;
CREATE INDEX tasks_by_parent ON tasks (parent_key) WHERE parent_key IS NOT NULL;
CREATE INDEX tasks_by_message ON tasks (left(message_id, 128));
CREATE INDEX tasks_by_remote ON tasks (left(remote_task_id, 128)) WHERE remote_task_id <> '';
CREATE UNIQUE INDEX tasks_by_ticket ON tasks (ticket) WHERE ticket IS NOT NULL;
CREATE INDEX tasks_by_holder ON tasks (holder, status_at) WHERE holder IS NOT NULL;

CREATE TABLE classes (
    id bigint PRIMARY KEY, caller text NOT NULL, principal text NOT NULL, anonymous bigint NOT NULL,
    agent text NOT NULL, flow bigint NOT NULL, state text NOT NULL, reason text
);
CREATE INDEX classes_by_principal ON classes USING hash (principal);
-- Sessions run with enable_seqscan off. A filter with no index would add that penalty to every plan,
-- and the planner would no longer tell the good from the bad.
CREATE INDEX classes_by_state ON classes (state, agent, caller, reason);

-- A task left one class and status time for another. A new task has no first pair, and a removed one has only that.
-- `new_state` is set if the state changed, and the latency's `bin` if the task has ended.
CREATE TYPE task_move AS (
    was_class bigint, was_at bigint, class bigint, at bigint, new_state text,
    key bigint, tail bigint, bin bigint, cost bigint, bytes_before bigint, bytes_after bigint
);

-- One row for each group of commits or removals that `tallies`, `feed` and `rollups` do not show yet.
-- Commits must wait neither for compression, nor for a vacuum that shrinks the table.
CREATE TABLE unbooked (pos bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, moves task_move[] NOT NULL)
WITH (vacuum_truncate = off, toast_tuple_target = 8160);
ALTER TABLE unbooked ALTER moves SET STORAGE EXTERNAL;

-- How many tasks of a class have a `status_at / grain` of `slot`. No row holds 0.
CREATE TABLE tallies (
    class bigint, grain bigint, slot bigint, tasks bigint NOT NULL, PRIMARY KEY (class, grain, slot)
) WITH (fillfactor = 70);

-- Changes of state, many to a row. They are numbered without gaps, up to `last`.
CREATE TYPE task_change AS (key bigint, tail bigint, state text, at bigint);
CREATE TABLE feed (last bigint PRIMARY KEY, booked_at timestamptz NOT NULL, changes task_change[] NOT NULL)
WITH (toast_tuple_target = 8160);
ALTER TABLE feed ALTER changes SET STORAGE EXTERNAL;
CREATE VIEW changes AS
    SELECT last, last - cardinality(changes) + ordinality AS pos, key, tail, state, at
    FROM feed, unnest(changes) WITH ORDINALITY;

CREATE TABLE rollups (
    grain bigint, start bigint, agent text, caller text, flow bigint, state text, bin bigint,
    tasks bigint NOT NULL, cost double precision NOT NULL, bytes_before bigint NOT NULL, bytes_after bigint NOT NULL,
    PRIMARY KEY (grain, start, agent, caller, flow, state, bin)
) WITH (fillfactor = 70);

CREATE TABLE replicas (
    id bigint PRIMARY KEY, expires_at timestamptz NOT NULL,
    -- When it last came back to find that its lease had run out.
    lapsed_at timestamptz,
    -- Its groups of commits up to this number may no longer begin.
    given_up bigint NOT NULL
);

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
