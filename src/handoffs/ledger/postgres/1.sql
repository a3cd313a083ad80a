-- Format 1. Text is compared bytewise, so no change of the server's locales can upset an index.

CREATE TABLE handoffs.settings (key bytea NOT NULL, seal text NOT NULL);
INSERT INTO handoffs.settings VALUES (
    sha256(uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid())), ''
);

-- A position is drawn while its run is locked, so within a run their order is that of the commits.
CREATE SEQUENCE handoffs.positions CACHE 1;

CREATE TABLE handoffs.runs (
    id text COLLATE "C" PRIMARY KEY,
    flow text COLLATE "C" NOT NULL,
    status text COLLATE "C" NOT NULL,
    version bigint NOT NULL,
    fence bigint NOT NULL,
    owner text,
    created float8 NOT NULL,
    updated float8 NOT NULL,
    note text COLLATE "C" NOT NULL,
    position bigint NOT NULL UNIQUE DEFAULT nextval('handoffs.positions')
) WITH (autovacuum_vacuum_scale_factor = 0.01);  -- each poll walks over the runs that were active
CREATE INDEX runs_by_status ON handoffs.runs (status, position);
CREATE INDEX runs_by_flow ON handoffs.runs (flow, position);

CREATE TABLE handoffs.records (
    position bigint NOT NULL DEFAULT nextval('handoffs.positions'),
    run text COLLATE "C" NOT NULL,
    kind text NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (run, position)
);

CREATE TABLE handoffs.cells (
    id uuid PRIMARY KEY,  -- a hash of the space and the key, which may be too long for an index
    space text COLLATE "C" NOT NULL,
    key text NOT NULL,
    body bytea NOT NULL,
    run text NOT NULL,
    open boolean NOT NULL,
    version bigint NOT NULL,
    position bigint NOT NULL DEFAULT nextval('handoffs.positions')
) WITH (fillfactor = 70);  -- room for a new version on the same page, which spares the indexes
CREATE INDEX open_cells ON handoffs.cells (space, position) WHERE open;

CREATE TABLE handoffs.blobs (hash text COLLATE "C" PRIMARY KEY, body bytea NOT NULL);
CREATE TABLE handoffs.uses (run text COLLATE "C", hash text COLLATE "C", PRIMARY KEY (run, hash));
CREATE INDEX uses_by_hash ON handoffs.uses (hash);

-- Each writer's last commit, from which an answer that was lost is read back.
CREATE TABLE handoffs.receipts (
    writer bigint PRIMARY KEY,
    number bigint NOT NULL,
    verdicts text NOT NULL,
    at float8 NOT NULL
) WITH (fillfactor = 50);

-- Every writer locks the ledger, and then the names of all that it touches, in ascending order.
-- So none deadlocks, and a row that does not exist yet is locked like any other.
-- With no names it has the ledger to itself.
CREATE FUNCTION handoffs.lock(names integer[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('synchronous_commit') NOT IN ('on', 'remote_apply') THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    IF names IS NULL THEN
        PERFORM pg_advisory_xact_lock(x'68616e64'::bigint);
    ELSE
        PERFORM pg_advisory_xact_lock_shared(x'68616e64'::bigint);
        PERFORM pg_advisory_xact_lock(x'68616e64'::integer, name) FROM unnest(names) name;
    END IF;
END $$;

-- The bytes that a part of a write points to. They travel beside the JSON, which holds only text.
CREATE FUNCTION handoffs.body(bodies bytea, part jsonb) RETURNS bytea LANGUAGE sql IMMUTABLE
RETURN substring(bodies FROM (part -> 'at')::integer + 1 FOR (part -> 'size')::integer);

-- Applies each write whose conditions hold, and returns the first letters of the verdicts.
-- A plan that is made while a table is small must still suit it when it has grown.
CREATE FUNCTION handoffs.apply(writes jsonb, bodies bytea) RETURNS text LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    verdicts text := '';
    write jsonb;
    run_id text COLLATE "C";
    found_run record;
    puts jsonb;
    put jsonb;
BEGIN
    <<writing>>
    FOR n IN 0 .. jsonb_array_length(writes) - 1 LOOP
        write := writes -> n;
        run_id := write ->> 'run';
        puts := coalesce(write -> 'puts', '[]');

        IF write ?| '{fence, version}' THEN
            SELECT fence, version INTO found_run FROM handoffs.runs WHERE id = run_id;
            IF (write -> 'fence')::bigint <> coalesce(found_run.fence, 0) THEN
                verdicts := verdicts || 'f';
                CONTINUE;
            ELSIF (write -> 'version')::bigint <> coalesce(found_run.version, 0) THEN
                verdicts := verdicts || 'c';
                CONTINUE;
            END IF;
        END IF;
        FOR n IN 0 .. jsonb_array_length(puts) - 1 LOOP
            put := puts -> n;
            CONTINUE WHEN NOT put ? 'expect';
            IF (put -> 'expect')::bigint <> coalesce(
                (SELECT version FROM handoffs.cells WHERE id = (put ->> 'id')::uuid), 0
            ) THEN
                verdicts := verdicts || 'c';
                CONTINUE writing;
            END IF;
        END LOOP;
        verdicts := verdicts || 'o';

        IF write ? 'erase' THEN
            DELETE FROM handoffs.records WHERE run = run_id;
            WITH unused AS (DELETE FROM handoffs.uses WHERE run = run_id RETURNING hash)
            DELETE FROM handoffs.blobs WHERE hash IN (TABLE unused)
            AND NOT EXISTS (SELECT FROM handoffs.uses WHERE hash = blobs.hash AND run <> run_id);
        END IF;
        IF write ? 'records' THEN
            INSERT INTO handoffs.records (run, kind, body)
            SELECT it ->> 'run', it ->> 'kind', handoffs.body(bodies, it)
            FROM jsonb_array_elements(write -> 'records') it;
        END IF;
        IF write ? 'row' THEN
            INSERT INTO handoffs.runs
            SELECT id, flow, status, version, fence, owner, created, updated, note
            FROM jsonb_populate_record(NULL::handoffs.runs, write -> 'row')
            ON CONFLICT (id) DO UPDATE SET
                status = excluded.status, version = excluded.version, fence = excluded.fence,
                owner = excluded.owner, updated = excluded.updated, note = excluded.note;
        END IF;
        FOR n IN 0 .. jsonb_array_length(puts) - 1 LOOP
            put := puts -> n;
            IF put -> 'size' = '0' THEN
                DELETE FROM handoffs.cells WHERE id = (put ->> 'id')::uuid;
            ELSE
                INSERT INTO handoffs.cells VALUES (
                    (put ->> 'id')::uuid, put ->> 'space', put ->> 'key',
                    handoffs.body(bodies, put), put ->> 'run', (put -> 'open')::boolean, 1
                ) ON CONFLICT (id) DO UPDATE SET
                    body = excluded.body, run = excluded.run, open = excluded.open,
                    version = cells.version + 1;
            END IF;
        END LOOP;
        IF write ? 'blobs' THEN
            INSERT INTO handoffs.blobs SELECT it ->> 'hash', handoffs.body(bodies, it)
            FROM jsonb_array_elements(write -> 'blobs') it ON CONFLICT DO NOTHING;
            INSERT INTO handoffs.uses SELECT run_id, it ->> 'hash'
            FROM jsonb_array_elements(write -> 'blobs') it ON CONFLICT DO NOTHING;
        END IF;
    END LOOP;
    RETURN verdicts;
END $$;

-- A writer's commit with this number lands once, however often it is sent, and never after it
-- expires. It commits by itself, so a client that stalls at any byte is holding no lock.
-- `answer` is `judged` (with the verdicts), `refused` (with the seal), `late` or `forgotten`.
CREATE PROCEDURE handoffs.commit(
    ledger_key bytea, writer_id bigint, commit_number bigint, last_landed bigint,
    is_repeat boolean, expires float8, names text, writes jsonb, bodies bytea,
    OUT answer text, OUT detail text, OUT clock float8
) LANGUAGE plpgsql AS $$
DECLARE
    known record;
BEGIN
    -- At a stricter level, it would judge by what it saw before it had its locks.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;
    PERFORM handoffs.lock(names::integer[]);
    SELECT key, seal, number, verdicts INTO known
    FROM handoffs.settings LEFT JOIN handoffs.receipts ON writer = writer_id;
    clock := date_part('epoch', clock_timestamp());

    IF known.number = commit_number THEN
        answer := 'judged';
        detail := known.verdicts;
    ELSIF known.number > commit_number OR clock >= expires THEN
        answer := 'late';
    ELSIF known.seal <> '' OR known.key <> ledger_key THEN
        answer := 'refused';
        detail := known.seal;
    ELSIF known.number < last_landed THEN
        answer := 'forgotten';
    ELSE
        answer := 'judged';
        detail := handoffs.apply(writes, bodies);
    END IF;

    -- A repeat always writes: that shuts out a first try that is still on its way, and waits for
    -- standbys. A first try that changed nothing need not keep others waiting for the disk.
    IF answer = 'judged' AND (is_repeat OR detail LIKE '%o%') THEN
        INSERT INTO handoffs.receipts VALUES (writer_id, commit_number, detail, clock)
        ON CONFLICT (writer) DO UPDATE SET number = commit_number, verdicts = detail, at = clock;
    END IF;
    IF known.number IS NULL AND writer_id % 64 = 0 THEN
        DELETE FROM handoffs.receipts WHERE writer IN (
            SELECT writer FROM handoffs.receipts WHERE at < clock - 2 * 86400 FOR UPDATE SKIP LOCKED
        );
    END IF;
    COMMIT;
END $$;

CREATE PROCEDURE handoffs.seal(new_seal text, expected text, OUT done boolean)
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM handoffs.lock(NULL);
    UPDATE handoffs.settings SET seal = new_seal WHERE seal = expected;
    done := FOUND;
    COMMIT;
END $$;
