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
