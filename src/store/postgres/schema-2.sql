-- Format 2: plain names and wake-up times.
DROP VIEW changes;
DROP INDEX tasks_by_holder;

ALTER TABLE log RENAME tail TO id_low;
ALTER TABLE inbox RENAME tail TO id_low;
ALTER TABLE charges DROP previous;
UPDATE documents SET kind = 'trust' WHERE kind = 'ledger';

ALTER TABLE classes RENAME TO task_groups;
ALTER INDEX classes_pkey RENAME TO task_groups_pkey;
ALTER INDEX classes_by_principal RENAME TO task_groups_by_principal;
ALTER INDEX classes_by_state RENAME TO task_groups_by_state;

ALTER TABLE tasks RENAME tail TO id_low;
ALTER TABLE tasks RENAME parent_tail TO parent_id_low;
ALTER TABLE tasks RENAME root_tail TO root_id_low;
ALTER TABLE tasks RENAME class TO group_id;
ALTER TABLE tasks RENAME joined TO context_hash;
ALTER TABLE tasks RENAME ticket TO idempotency_key;
ALTER INDEX tasks_by_class RENAME TO tasks_by_group;
ALTER INDEX tasks_by_ticket RENAME TO tasks_by_idempotency_key;
-- Both are NULL for a closed task. `wake_at` is when the task next needs a driver: 0 for at once.
ALTER TABLE tasks ADD wake_at bigint, ADD agent text COLLATE "C";
UPDATE tasks t SET agent = c.agent, wake_at = CASE WHEN c.state IN ('submitted', 'working') THEN 0 ELSE t.status_at END
FROM task_groups c WHERE c.id = t.group_id AND t.open = 1;
CREATE INDEX tasks_by_wake ON tasks (holder, agent, wake_at, key, id_low) WHERE wake_at IS NOT NULL;

ALTER TYPE task_move RENAME TO task_delta;
ALTER TYPE task_delta RENAME ATTRIBUTE was_class TO old_group_id;
ALTER TYPE task_delta RENAME ATTRIBUTE was_at TO old_at;
ALTER TYPE task_delta RENAME ATTRIBUTE class TO group_id;
ALTER TYPE task_delta RENAME ATTRIBUTE tail TO id_low;
ALTER TABLE unbooked RENAME TO pending_deltas;
ALTER TABLE pending_deltas RENAME moves TO deltas;
ALTER INDEX unbooked_pkey RENAME TO pending_deltas_pkey;
ALTER SEQUENCE unbooked_pos_seq RENAME TO pending_deltas_pos_seq;

ALTER TABLE tallies RENAME TO group_counts;
ALTER TABLE group_counts RENAME class TO group_id;
ALTER INDEX tallies_pkey RENAME TO group_counts_pkey;

ALTER TYPE task_change RENAME ATTRIBUTE tail TO id_low;
ALTER TABLE feed RENAME booked_at TO aggregated_at;
CREATE VIEW changes AS
    SELECT last, last - cardinality(changes) + ordinality AS pos, key, id_low, state, at
    FROM feed, unnest(changes) WITH ORDINALITY;

-- A stalled replica of format 1 that wakes can then not renew its lease, just as it cannot touch a task.
ALTER TABLE replicas RENAME given_up TO last_abandoned_group;
-- Their senders have stopped.
DELETE FROM inbox;

-- Large parts, in numbered pieces, and the tasks that refer to them.
CREATE TABLE parts (digest bytea, piece bigint, body bytea NOT NULL, PRIMARY KEY (digest, piece));
DO $$ BEGIN
    EXECUTE 'ALTER TABLE parts ALTER body SET COMPRESSION lz4';
EXCEPTION WHEN feature_not_supported OR syntax_error THEN
    ALTER TABLE parts ALTER body SET STORAGE EXTERNAL;
END $$;
CREATE TABLE part_refs (key bigint, id_low bigint, digest bytea, PRIMARY KEY (key, id_low, digest));
CREATE INDEX part_refs_by_digest ON part_refs (digest);

CREATE TABLE unreadable_tasks (key bigint, id_low bigint, cause text NOT NULL, PRIMARY KEY (key, id_low));

-- The gateway converts the log in batches. Each batch adds a row that says what is left to do.
CREATE TABLE migration_batches (number bigint PRIMARY KEY, next text NOT NULL);
INSERT INTO migration_batches
SELECT 0, CASE WHEN EXISTS (SELECT 1 FROM log) THEN '{"log":{"after":null}}' ELSE '"done"' END;
