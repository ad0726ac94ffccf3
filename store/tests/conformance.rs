//! The contract of the `Log` trait, run on both logs; then what is particular to each.

#[path = "../../tests/support/nats.rs"]
mod nats;

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use nats::Nats;
use tempfile::TempDir;
use xjob_schemas::{Filter, JobId, Stream, Subject, Topic};
use xjob_store::*;

const PATIENCE: Duration = Duration::from_secs(30);

/// Each call opens the same log anew, as another process would.
type Open<'a> = &'a (dyn Fn() -> Box<dyn Log> + Sync);

fn subject(job: u64, unit: u32, topic: Topic) -> Subject {
    Subject { stream: Stream::Events, job: JobId::from_bits(job), unit, topic }
}

fn record(job: u64, text: &str) -> Record {
    Record { subject: subject(job, 0, Topic::Unit), payload: text.into() }
}

fn events() -> Filter {
    Filter::stream(Stream::Events)
}

fn texts(entries: impl IntoIterator<Item = Entry>) -> Vec<String> {
    entries.into_iter().map(|entry| String::from_utf8(entry.payload).unwrap()).collect()
}

fn replay(log: &dyn Log, filter: Filter, after: Position) -> Vec<Entry> {
    log.replay(filter, after).unwrap().map(Result::unwrap).collect()
}

fn stored(log: &dyn Log, filter: Filter) -> Vec<String> {
    texts(replay(log, filter, Position::START))
}

fn appends_are_kept_in_order(open: Open) {
    assert!(stored(&*open(), events()).is_empty());
    open().append(&[record(1, "a"), record(2, "b")]).unwrap();
    open().append(&[record(1, "c"), record(1, "")]).unwrap();
    let entries = replay(&*open(), events(), Position::START);
    assert!(entries.is_sorted_by(|a, b| a.position < b.position));
    let now = jiff::Timestamp::now().as_nanosecond() as i64;
    assert!(entries.iter().all(|entry| (0..60_000_000_000).contains(&(now - entry.stored))));
    assert_eq!(texts(replay(&*open(), events(), entries[1].position)), ["c", ""]);
    assert_eq!(texts(replay(&*open(), events(), entries[3].position)), [""; 0]);
    assert_eq!(texts(entries), ["a", "b", "c", ""]);
}

fn records_that_are_sent_apart_keep_each_units_order(open: Open) {
    let records: Vec<_> =
        (0..600).map(|number| record(number % 200, &number.to_string())).collect();
    open().append_apart(&records).unwrap();
    let mut numbers: Vec<u64> =
        stored(&*open(), events()).iter().map(|text| text.parse().unwrap()).collect();
    numbers.sort_by_key(|number| number % 200);
    assert_eq!(numbers, Vec::from_iter((0..200).flat_map(|job| [job, job + 200, job + 400])));
}

fn filters_select_a_stream_job_unit_or_topic(open: Open) {
    let log = open();
    let sample = Subject { stream: Stream::Samples, ..subject(1, 0, Topic::Unit) };
    let subjects = [
        subject(1, 0, Topic::Unit),
        subject(2, 0, Topic::Unit),
        subject(1, 10, Topic::Unit),
        subject(1, 0, Topic::Job),
        sample,
    ];
    let records: Vec<_> = subjects
        .into_iter()
        .zip(["a", "b", "c", "d", "e"])
        .map(|(subject, text)| Record { subject, payload: text.into() })
        .collect();
    log.append(&records).unwrap();
    let job = JobId::from_bits(1);
    assert_eq!(stored(&*log, Filter::job(Stream::Events, job)), ["a", "c", "d"]);
    assert_eq!(stored(&*log, Filter::unit(Stream::Events, job, 0)), ["a", "d"]);
    assert_eq!(stored(&*log, subjects[0].into()), ["a"]);
    assert_eq!(stored(&*log, Filter { topic: Some(Topic::Job), ..events() }), ["d"]);
    assert_eq!(stored(&*log, Filter::stream(Stream::Samples)), ["e"]);
    assert!(stored(&*log, Filter::job(Stream::Events, JobId::from_bits(3))).is_empty());
}

fn last_gives_the_newest_of_a_subject(open: Open) {
    let log = open();
    assert_eq!(log.last(record(1, "").subject).unwrap(), None);
    log.append(&[record(1, "old"), record(1, "new"), record(2, "other")]).unwrap();
    let last = log.last(record(1, "").subject).unwrap().unwrap();
    assert_eq!(last, replay(&*log, events(), Position::START)[1]);
    assert_eq!(last.payload, b"new");
}

fn newest_answers_each_filter(open: Open) {
    let log = open();
    let other = Record { subject: subject(1, 7, Topic::Job), payload: "other unit".into() };
    log.append(&[record(1, "old"), record(1, "new"), other, record(2, "other job")]).unwrap();
    let [one, three] = [1, 3].map(JobId::from_bits);
    let filters = [
        Filter::unit(Stream::Events, one, 0),
        Filter::job(Stream::Events, three),
        Filter::job(Stream::Events, one),
    ];
    let found = log.newest(&filters).unwrap();
    assert_eq!(found[1], None);
    assert_eq!(texts(found.into_iter().flatten()), ["new", "other unit"]);
}

fn what_follows_a_claim_is_stored_only_for_its_winner(open: Open) {
    let log = open();
    assert_eq!(log.claim_and_append(&record(1, "mine"), &[record(2, "then")]).unwrap(), Claim::Won);
    assert_ne!(
        log.claim_and_append(&record(1, "yours"), &[record(2, "never")]).unwrap(),
        Claim::Won
    );
    assert_eq!(stored(&*log, events()), ["mine", "then"]);
}

fn blobs_are_found_by_their_hash_and_are_in_no_stream(open: Open) {
    let id = open().put(&"secret").unwrap();
    assert_eq!(open().put(&"secret").unwrap(), id);
    assert_eq!(open().get::<String>(&id).unwrap(), "secret");
    assert!(
        Stream::ALL.into_iter().all(|stream| stored(&*open(), Filter::stream(stream)).is_empty())
    );
    open().put_blob("ab", &rmp_serde::to_vec("forged").unwrap()).unwrap();
    for id in ["ab", "cd", "../log.db", ""] {
        assert!(matches!(open().get::<String>(id), Err(Error::Blob(_))), "{id}");
    }
}

fn removal_takes_only_what_matches_and_comes_before(open: Open) {
    let (log, of) = (open(), |job| Filter::job(Stream::Events, JobId::from_bits(job)));
    let (log, stock) = (&*log, log.stock().unwrap());
    let records: Vec<_> = (0..3000).map(|it| record(it % 3, &format!("{it:5000}"))).collect();
    log.append(&records).unwrap();
    let (all, head, bytes) = (
        replay(log, events(), Position::START),
        log.head(Stream::Events).unwrap(),
        stock.bytes().unwrap(),
    );
    stock.remove(of(0), all[0].position).unwrap();
    stock.remove(of(1), all[2701].position).unwrap();
    stock.remove(of(2), head.last.next()).unwrap();
    stock.remove(events().about(Topic::Job), head.last.next()).unwrap();
    stock.shrink().unwrap();
    let kept = (0..3000).filter(|it| it % 3 == 0 || it % 3 == 1 && *it >= 2701).map(|it| &all[it]);
    assert!(replay(&*open(), events(), Position::START).iter().eq(kept));
    assert_eq!(
        (log.head(Stream::Events).unwrap(), log.newest(&[of(2)]).unwrap()),
        (head.clone(), vec![None])
    );
    assert!(stock.bytes().unwrap() < bytes / 2);
    assert!((5_500_000..5_700_000).contains(&stock.bytes_of(Stream::Events).unwrap()));
    stock.remove(events().about(Topic::Unit), head.last.next()).unwrap();
    log.append(&[record(2, "later")]).unwrap();
    assert_eq!(texts(replay(log, events(), head.last)), ["later"]);
    assert_eq!(stored(log, events()), ["later"]);
}

fn a_reader_misses_nothing_that_a_removal_has_left(open: Open) {
    let log = open();
    for stream in Stream::ALL {
        let of = |job| Filter::job(stream, JobId::from_bits(job));
        let add = |job, text: &str| {
            let subject = Subject { stream, ..subject(job, 0, Topic::Unit) };
            log.append(&[Record { subject, payload: text.into() }]).unwrap();
            log.head(stream).unwrap().last
        };
        let mut reader = log.read(Filter::stream(stream), add(1, "seen")).unwrap();
        assert!(reader.next(Duration::ZERO).unwrap().is_empty());
        let [.., kept, last] = [(1, "a"), (2, "gone"), (3, "gone"), (2, "b"), (3, "gone")]
            .map(|(job, text)| add(job, text));
        log.stock().unwrap().remove(of(2), kept).unwrap();
        log.stock().unwrap().remove(of(3), last.next()).unwrap();
        assert_eq!(texts(reader.next(PATIENCE).unwrap()), ["a", "b"], "{stream:?}");
    }
}

fn a_blob_is_removed_only_if_it_was_not_put_since(open: Open) {
    let (log, now) = (open(), jiff::Timestamp::now().as_nanosecond() as i64);
    let (stock, [old, other]) =
        (log.stock().unwrap(), ["old", "other"].map(|it| log.put(&it).unwrap()));
    assert_eq!(stock.remove_blob(&old, now - BLOB_REFRESH).unwrap(), None);
    assert_eq!(stock.remove_blob("*", i64::MAX).unwrap(), None);
    assert_eq!(stock.remove_blob(&old, i64::MAX).unwrap(), Some(4));
    assert_eq!((stock.blobs().unwrap().0, log.get_blob(&old).unwrap()), (vec![other], None));
}

fn the_head_names_the_stream_and_its_end(open: Open) {
    let before = open().head(Stream::Events).unwrap();
    assert_eq!(before.last, Position::START);
    open().append(&[record(1, "a"), record(1, "b")]).unwrap();
    let last = replay(&*open(), events(), Position::START)[1].position;
    assert_eq!(open().head(Stream::Events).unwrap(), before.at(last));
    let (log, mut place) = (open(), before);
    place.pass(&replay(&*log, events(), Position::START)[0]);
    log.append(&[record(1, "later")]).unwrap();
    let head = log.head(Stream::Events).unwrap();
    assert!(log.still_has(&place, &head).unwrap());
    assert!(!log.still_has(&Head { stored: place.stored - 1, ..place }, &head).unwrap());
    assert_eq!(open().head(Stream::Samples).unwrap().last, Position::START);
}

fn a_claim_is_written_once_and_can_be_repeated(open: Open) {
    let log = open();
    assert_eq!(log.claim(&record(1, "mine")).unwrap(), Claim::Won);
    assert_eq!(log.claim(&record(1, "mine")).unwrap(), Claim::Won);
    assert!(
        matches!(open().claim(&record(1, "yours")).unwrap(), Claim::Lost(holder) if holder.payload == b"mine")
    );
    assert_eq!(stored(&*log, events()), ["mine"]);
}

fn each_race_for_a_claim_has_one_winner(open: Open) {
    let start = Barrier::new(4);
    let race = |rival: usize| {
        let log = open();
        let won = |&round: &u64| {
            start.wait();
            log.claim(&record(round, &rival.to_string())).unwrap() == Claim::Won
        };
        (0..50).filter(won).collect::<Vec<_>>()
    };
    let mut wins = thread::scope(|scope| {
        [0, 1, 2, 3]
            .map(|rival| scope.spawn(move || race(rival)))
            .map(|rival| rival.join().unwrap())
    })
    .concat();
    wins.sort();
    assert_eq!(wins, (0..50).collect::<Vec<_>>());
}

fn a_follower_gets_each_entry_once_in_its_writers_order(open: Open) {
    let log = open();
    log.append(&[record(9, "early")]).unwrap();
    let mut reader = log.read(events(), Position::START).unwrap();
    assert_eq!(texts(reader.next(PATIENCE).unwrap()), ["early"]);
    assert!(reader.next(Duration::from_millis(10)).unwrap().is_empty());
    let mut seen = Vec::new();
    thread::scope(|scope| {
        for writer in 0..3 {
            scope.spawn(move || {
                let log = open();
                (0..100)
                    .for_each(|n| log.append(&[record(writer, &format!("{writer} {n}"))]).unwrap());
            });
        }
        while seen.len() < 300 {
            let entries = reader.next(PATIENCE).unwrap();
            assert!(!entries.is_empty(), "only {} came", seen.len());
            seen.extend(texts(entries));
        }
    });
    assert!(reader.next(Duration::ZERO).unwrap().is_empty());
    for writer in ["0 ", "1 ", "2 "] {
        let numbers: Vec<u32> =
            seen.iter().filter_map(|text| text.strip_prefix(writer)?.parse().ok()).collect();
        assert_eq!(numbers, (0..100).collect::<Vec<_>>());
    }
}

fn long_replays_come_in_bounded_pages(open: Open) {
    let log = open();
    let small = (0..2500).map(|n| record(1, &n.to_string()));
    let large = (0..12).map(|n| Record { payload: vec![n; MAX_PAYLOAD], ..record(1, "") });
    let records: Vec<_> = small.chain(large).collect();
    log.append(&records).unwrap();
    let (mut reader, mut payloads) = (log.read(events(), Position::START).unwrap(), Vec::new());
    while let page = reader.next(Duration::ZERO).unwrap()
        && !page.is_empty()
    {
        assert!(page.iter().map(|entry| entry.payload.len()).sum::<usize>() < 6 << 20);
        payloads.extend(page.into_iter().map(|entry| entry.payload));
    }
    assert!(payloads.iter().eq(records.iter().map(|record| &record.payload)));
}

fn an_oversized_record_is_refused_with_its_batch(open: Open) {
    let log = open();
    let large = Record { payload: vec![0; MAX_PAYLOAD + 1], ..record(1, "") };
    assert!(matches!(log.append(&[record(1, "a"), large.clone()]), Err(Error::TooLarge(_))));
    assert!(matches!(log.claim(&large), Err(Error::TooLarge(_))));
    assert!(stored(&*log, events()).is_empty());
}

fn an_abandoned_spool_is_delivered_up_to_a_torn_record(open: Open) {
    let folder = TempDir::new().unwrap();
    let spools = SpoolFolder::new(folder.path().into());
    let name = SpoolName { job: JobId::from_bits(1), unit: 0, writer: 7 };
    let mut spool = spools.create(name).unwrap();
    spool.append(&[record(1, "a"), record(1, "b"), record(1, "torn")]).unwrap();
    assert_eq!((spools.is_held(name), spools.abandoned()), (Some(true), vec![]));
    let file = std::fs::read_dir(folder.path()).unwrap().next().unwrap().unwrap().path();
    std::fs::File::options().write(true).open(file).unwrap().set_len(spool.size() - 2).unwrap();
    drop(spool);
    // A server that another test is just starting may hold the lock until its exec.
    while spools.abandoned() != [name] {
        thread::yield_now();
    }
    let log = open();
    assert!(!spools.deliver(name, &*log).unwrap().0, "it ends within a record");
    spools.remove(name).unwrap();
    assert_eq!(stored(&*log, events()), ["a", "b"]);
    assert_eq!(spools.is_held(name), None);
}

macro_rules! on_both_logs {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            use super::*;

            #[test]
            fn embedded() {
                let folder = TempDir::new().unwrap();
                $case(&|| Box::new(Embedded::open(folder.path()).unwrap()));
            }

            #[test]
            fn jetstream() {
                let nats = Nats::start();
                $case(&|| Box::new(JetStream::connect(&nats.url()).unwrap()));
            }
        }
    )*};
}

on_both_logs!(
    appends_are_kept_in_order,
    records_that_are_sent_apart_keep_each_units_order,
    filters_select_a_stream_job_unit_or_topic,
    last_gives_the_newest_of_a_subject,
    newest_answers_each_filter,
    what_follows_a_claim_is_stored_only_for_its_winner,
    blobs_are_found_by_their_hash_and_are_in_no_stream,
    removal_takes_only_what_matches_and_comes_before,
    a_reader_misses_nothing_that_a_removal_has_left,
    a_blob_is_removed_only_if_it_was_not_put_since,
    the_head_names_the_stream_and_its_end,
    a_claim_is_written_once_and_can_be_repeated,
    each_race_for_a_claim_has_one_winner,
    a_follower_gets_each_entry_once_in_its_writers_order,
    long_replays_come_in_bounded_pages,
    an_oversized_record_is_refused_with_its_batch,
    an_abandoned_spool_is_delivered_up_to_a_torn_record,
);

#[test]
fn replicas_that_restart_keep_what_a_removal_has_left() {
    let mut servers = Nats::cluster();
    let urls = servers.iter().map(Nats::url).collect::<Vec<_>>().join(",");
    let log: &dyn Log = &JetStream::connect(&urls).unwrap();
    let [kept, gone] = ["kept", "gone"].map(|text| log.put(&text).unwrap());
    log.append(&[record(1, "kept"), record(2, "gone")]).unwrap();
    let (stock, end) = (log.stock().unwrap(), log.head(Stream::Events).unwrap().last.next());
    stock.remove_blob(&gone, i64::MAX).unwrap().unwrap();
    stock.remove(Filter::job(Stream::Events, JobId::from_bits(2)), end).unwrap();
    servers.iter_mut().for_each(Nats::kill);
    servers.iter_mut().for_each(Nats::resume);
    servers.iter().for_each(Nats::await_health);
    let log: &dyn Log = &JetStream::connect(&urls).unwrap();
    // Servers are healthy before each stream has a leader. A request that finds none takes 5 s.
    let has_leaders = || log.get_blob(&kept).is_ok() && log.newest(&[events()]).is_ok();
    assert!((0..12).any(|_| has_leaders()), "the streams get no leaders");
    assert_eq!(
        (log.get::<String>(&kept).unwrap(), stored(log, events())),
        ("kept".into(), vec!["kept".into()])
    );
}

#[test]
fn a_jetstream_reader_keeps_its_place_when_the_server_is_killed() {
    let mut nats = Nats::start();
    let log: &dyn Log = &JetStream::connect(&nats.url()).unwrap();
    log.append(&[record(1, "before")]).unwrap();
    let mut reader = log.read(events(), log.head(Stream::Events).unwrap().last).unwrap();
    assert!(reader.next(Duration::ZERO).unwrap().is_empty());
    let identity = log.head(Stream::Events).unwrap().identity;
    nats.kill();
    nats.resume();
    JetStream::connect(&nats.url()).unwrap().append(&[record(1, "after")]).unwrap();
    assert_eq!(texts(reader.next(PATIENCE).unwrap()), ["after"]);
    assert_eq!(log.head(Stream::Events).unwrap().identity, identity);
}

/// Stands between a client and a server, and sends the first pulls where the server has no route.
fn misrouting(nats: &Nats, mut pulls: usize) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("nats://{}", listener.local_addr().unwrap());
    let mut server = TcpStream::connect(nats.url().trim_start_matches("nats://")).unwrap();
    thread::spawn(move || {
        let (client, _) = listener.accept().unwrap();
        let (mut from, mut to) = (server.try_clone().unwrap(), client.try_clone().unwrap());
        thread::spawn(move || std::io::copy(&mut from, &mut to));
        for mut line in BufReader::new(client).split(b'\n').map_while(Result::ok) {
            if pulls > 0 && line.starts_with(b"PUB $JS.API.CONSUMER.MSG.NEXT") {
                (line[4], pulls) = (b'X', pulls - 1);
            }
            line.push(b'\n');
            let _ = server.write_all(&line);
        }
    });
    url
}

#[test]
fn a_reader_waits_until_the_servers_have_a_route_to_its_consumer() {
    let nats = Nats::start();
    let log: &dyn Log = &JetStream::connect(&misrouting(&nats, 6)).unwrap();
    log.append(&[record(1, "there")]).unwrap();
    assert_eq!(stored(log, events()), ["there"]);
    let log = JetStream::connect(&misrouting(&nats, usize::MAX)).unwrap();
    let error = log.read(events(), Position::START).unwrap().next(Duration::ZERO).unwrap_err();
    assert!(error.to_string().contains("no route"), "{error}");
}

#[test]
fn the_first_request_after_a_restart_of_the_server_is_answered() {
    let mut nats = Nats::start();
    let log: &dyn Log = &JetStream::connect(&nats.url()).unwrap();
    log.append(&[record(1, "before")]).unwrap();
    nats.kill();
    nats.resume();
    log.append(&[record(1, "after")]).unwrap();
    let mut reader = log.read(events(), Position::START).unwrap();
    assert_eq!(texts(reader.next(PATIENCE).unwrap()), ["before", "after"]);
}

#[test]
fn claims_among_replicas_have_one_winner() {
    let servers = Nats::cluster();
    let urls = servers.iter().map(Nats::url).collect::<Vec<_>>().join(",");
    let open = || Box::new(JetStream::connect(&urls).unwrap()) as Box<dyn Log>;
    each_race_for_a_claim_has_one_winner(&open);
    assert_eq!(open().claim(&record(99, "mine")).unwrap(), Claim::Won);
    assert_eq!(open().claim(&record(99, "mine")).unwrap(), Claim::Won);
    assert_ne!(open().claim(&record(99, "yours")).unwrap(), Claim::Won);
}

#[test]
fn a_recreated_stream_has_a_new_identity() {
    let mut nats = Nats::start();
    let identity = |nats: &Nats| {
        JetStream::connect(&nats.url()).unwrap().head(Stream::Events).unwrap().identity
    };
    let before = identity(&nats);
    nats.wipe();
    assert_ne!(identity(&nats), before);
}

#[test]
fn credentials_in_the_url_are_used_and_never_shown() {
    let nats = Nats::start_with(&["--jetstream", "--user", "ana", "--pass", "p@ss"]);
    let with = |credentials: &str| {
        JetStream::connect(&nats.url().replace("//", &format!("//{credentials}@")))
    };
    assert!(with("ana:p%40ss").is_ok());
    let error = with("ana:wrong-secret").err().unwrap().to_string();
    assert!(error.contains("authorization") && !error.contains("wrong-secret"), "{error}");
}

#[test]
fn an_embedded_log_of_a_later_version_is_refused() {
    let folder = TempDir::new().unwrap();
    drop(Embedded::open(folder.path()).unwrap());
    rusqlite::Connection::open(folder.path().join("log.db"))
        .unwrap()
        .pragma_update(None, "user_version", 99)
        .unwrap();
    let error = Embedded::open(folder.path()).err().unwrap().to_string();
    assert!(error.contains("log.db") && error.contains("format version 99"), "{error}");
}

#[test]
fn the_wal_of_an_embedded_log_stays_short() {
    let folder = TempDir::new().unwrap();
    let log = Embedded::open(folder.path()).unwrap();
    (0..500).for_each(|job| log.append(&[record(job + 1, "a")]).unwrap());
    let bytes = folder.path().join("log.db-wal").metadata().unwrap().len();
    assert!(bytes < 1 << 20, "{bytes}");
    assert_eq!(stored(&log, events()).len(), 500);
}

#[test]
fn the_wal_stays_short_if_each_process_commits_once() {
    let folder = TempDir::new().unwrap();
    let open = || Embedded::open(folder.path()).unwrap();
    (0..300).for_each(|job| open().append(&[record(job + 1, "a")]).unwrap());
    let bytes = folder.path().join("log.db-wal").metadata().unwrap().len();
    assert!(bytes < 5 << 18, "{bytes}");
    assert_eq!(stored(&open(), events()).len(), 300);
}

#[test]
fn a_repair_passes_over_what_a_killed_writer_left_in_the_wal() {
    let (folder, copy) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let body = xjob_schemas::Body::LogRestored {};
    let event = Record::from(&xjob_schemas::Message::lone(JobId::UPKEEP, 0, 1, 1 << 60, body));
    Embedded::open(folder.path()).unwrap().append(&vec![event; 2000]).unwrap();
    let writer = rusqlite::Connection::open(folder.path().join("log.db")).unwrap();
    writer.execute_batch("PRAGMA cache_size = 1; BEGIN; UPDATE events SET payload = x''").unwrap();
    for name in ["log.db", "log.db-wal"] {
        std::fs::copy(folder.path().join(name), copy.path().join(name)).unwrap();
    }
    assert_eq!(Embedded::repair(copy.path()).unwrap().messages, 2000);
}

#[test]
fn a_write_that_failed_in_an_outage_is_not_sent_later() {
    let mut nats = Nats::start();
    let log: &dyn Log = &JetStream::connect(&nats.url()).unwrap();
    nats.kill();
    assert!(log.append(&[record(1, "given up")]).unwrap_err().may_pass());
    nats.resume();
    assert!((0..10).any(|_| log.append(&[record(1, "after")]).is_ok()));
    assert_eq!(stored(log, events())[0], "after");
}

#[test]
fn a_stream_that_refuses_to_delete_is_an_error() {
    let nats = Nats::start();
    let settings =
        r#"{"name": "XJOB_EVENTS_0", "subjects": ["xjob.events.0.>"], "deny_delete": true}"#;
    nats.ask("$JS.API.STREAM.CREATE.XJOB_EVENTS_0", settings);
    let log = JetStream::connect(&nats.url()).unwrap();
    log.append(&[record(1, "kept")]).unwrap();
    let error = log.remove(events(), 2.into()).unwrap_err();
    assert!(error.to_string().contains("not permitted") && !error.may_pass(), "{error}");
    let made = nats.ask("$JS.API.STREAM.INFO.XJOB_SAMPLES_0", "");
    assert!(made.contains(r#""max_consumers":2147483647"#), "{made}");
}
