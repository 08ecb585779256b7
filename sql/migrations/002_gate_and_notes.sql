-- Format 2: fits accepted over the gate, the reader's notes, and runs that ended early. Old rows keep their values.
alter table history.loads add column notes varchar[];

alter table history.analyses add column notes varchar[];
alter table history.analyses add column accepted boolean;

alter table history.runs add column message varchar;
alter table history.runs add column project varchar;
alter table history.runs add column format integer default 1;
alter table history.runs alter column format set default 2;
