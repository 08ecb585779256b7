-- Format 1: the ledger. Bulk rows are Parquet files under data/, which history.files lists.
create schema history;
create schema raw;
create schema results;
create schema curves;
create schema changes;

create table history.warehouse (format integer not null, root varchar, definitions_hash varchar);
insert into history.warehouse (format) values (0);

create table history.runs (
    run_id bigint not null,
    command varchar,
    status varchar,
    started_at timestamp,
    finished_at timestamp,
    ebpipe_version varchar,
    python_version varchar,
    python_packages varchar,
    r_version varchar,
    r_packages varchar
);

create table history.loads (
    run_id bigint not null,
    dataset varchar,
    source varchar,
    sha256 varchar,
    n_bytes bigint,
    n_rows bigint,
    loaded_at timestamp,
    path varchar
);

create table history.stamps (run_id bigint not null, source varchar, stamp varchar, sha256 varchar);

create table history.datasets (
    run_id bigint not null,
    dataset varchar,
    input_hash varchar,
    paths varchar[],
    loaded_paths varchar[]
);

create table history.analyses (
    run_id bigint not null,
    analysis varchar,
    outcome varchar,
    message varchar,
    dataset varchar,
    query varchar,
    method varchar,
    arguments varchar,
    seed bigint,
    input_hash varchar,
    input_paths varchar[],
    fingerprint varchar,
    n_rows bigint,
    set_aside varchar,
    seconds double
);

create table history.files (run_id bigint not null, analysis varchar, kind varchar, path varchar, layout varchar);

create table history.fits (
    run_id bigint not null,
    analysis varchar,
    segment varchar,
    method varchar,
    n bigint,
    log_likelihood double,
    optimality_gap double,
    pooled_weight double,
    status varchar,
    note varchar
);

create table history.parameters (
    run_id bigint not null,
    analysis varchar,
    segment varchar,
    name varchar,
    value double,
    se double
);

create table history.priors (
    run_id bigint not null,
    analysis varchar,
    segment varchar,
    component bigint,
    family varchar,
    weight double,
    mean double,
    sd double,
    shape double,
    rate double,
    alpha double,
    beta double
);

create table history.scorers (run_id bigint not null, analysis varchar, model varchar);

create table history.validations (
    run_id bigint not null,
    analysis varchar,
    segment varchar,
    reference varchar,
    quantity varchar,
    python_value double,
    r_value double,
    difference double,
    tolerance double,
    status varchar,
    reason varchar,
    note varchar,
    n bigint,
    python_seconds double,
    r_seconds double,
    versions varchar,
    python_values double[],
    r_values double[]
);

create table history.backtests (
    run_id bigint not null,
    analysis varchar,
    design varchar,
    estimator varchar,
    n bigint,
    error double,
    log_likelihood double,
    coverage double,
    note varchar
);
