-- Format 2: plain names, wake-up times, and leases in the catalog.
DROP VIEW changes;
DROP INDEX tasks_by_class;
DROP INDEX classes_by_principal;
DROP INDEX tasks_open;

ALTER TABLE meta RENAME filed TO flushed_pos;
ALTER TABLE classes RENAME TO task_groups;
CREATE INDEX task_groups_by_principal ON task_groups (principal);
ALTER TABLE charges DROP previous;
UPDATE documents SET kind = 'trust' WHERE kind = 'ledger';

ALTER TABLE log RENAME ticket TO idempotency_key;
-- The task's `wake_at` after this commit, for when the catalog is rebuilt from the log.
ALTER TABLE log ADD wake_at INTEGER;

ALTER TABLE tasks RENAME tail TO id_low;
ALTER TABLE tasks RENAME parent_tail TO parent_id_low;
ALTER TABLE tasks RENAME root_tail TO root_id_low;
ALTER TABLE tasks RENAME class TO group_id;
ALTER TABLE tasks RENAME joined TO context_hash;
-- These three are NULL for a closed task. `wake_at` is when the task next needs a driver: 0 for at once.
-- `holder` is the process that drives it or last did, or 0 once it was released.
ALTER TABLE tasks ADD wake_at INTEGER;
ALTER TABLE tasks ADD agent TEXT;
ALTER TABLE tasks ADD holder INTEGER;
UPDATE tasks SET holder = 0, (agent, wake_at) = (
    SELECT agent, CASE WHEN state IN ('submitted', 'working') THEN 0 ELSE tasks.status_at END
    FROM task_groups WHERE id = tasks.group_id
) WHERE open = 1;
CREATE INDEX tasks_by_group ON tasks (group_id, status_at);
CREATE INDEX tasks_by_wake ON tasks (holder, agent, wake_at) WHERE wake_at IS NOT NULL;

CREATE VIEW changes AS
    SELECT l.pos, t.key, t.id_low, l.state, l.at FROM log l CROSS JOIN tasks t
    WHERE t.key = l.key AND l.state IS NOT NULL AND l.pos <= (SELECT flushed_pos FROM meta);

-- The task's id, in its first commit: a task is known even if no commit of it can be read.
ALTER TABLE log ADD id_low INTEGER;

-- Large parts, in numbered pieces, and the tasks that refer to them.
CREATE TABLE parts (digest BLOB NOT NULL, piece INTEGER NOT NULL, body BLOB NOT NULL, PRIMARY KEY (digest, piece));
CREATE TABLE part_refs (key INTEGER, id_low INTEGER, digest BLOB, PRIMARY KEY (key, id_low, digest)) WITHOUT ROWID;
CREATE INDEX part_refs_by_digest ON part_refs (digest);

CREATE TABLE unreadable_tasks (key INTEGER, id_low INTEGER, cause TEXT NOT NULL, PRIMARY KEY (key, id_low)) WITHOUT ROWID;

-- The gateway converts the log in batches. Each batch adds a row that says what is left to do.
CREATE TABLE migration_batches (number INTEGER PRIMARY KEY, next TEXT NOT NULL);
INSERT INTO migration_batches
SELECT 0, CASE WHEN EXISTS (SELECT 1 FROM log) THEN '{"log":{"after":null}}' ELSE '"done"' END;
