use std::collections::BTreeMap;

use muster_api::store::Filter;
use muster_filter::FieldType;
use muster_store_client::transaction;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::*;

on_both_stores! {
    pages_are_newest_first_and_neither_repeat_nor_skip_while_records_change,
    under_random_concurrent_writes_no_page_repeats_or_skips_a_record_that_stays,
    sql_and_memory_agree_on_every_filter,
    lists_by_label_and_indexed_field_follow_every_change,
}

async fn pages_are_newest_first_and_neither_repeat_nor_skip_while_records_change(backend: StoreUnderTest) {
    let made_at = |id: &str, second: i64, sequence: i64| {
        let mut entry = thing(id, "red");
        let listing = entry.listing.as_mut().unwrap();
        (listing.create_time, listing.sequence) = (Some(Time::from_micros(second * 1_000_000)), sequence);
        Write::put(entry)
    };
    backend
        .write([made_at("a", 3, 0), made_at("b", 2, 9), made_at("d", 2, 1), made_at("c", 2, 1), made_at("e", 1, 0)])
        .await;

    let (mut seen, mut after) = (Vec::new(), None);
    loop {
        let page = backend.store.list(all_things(), 2, after).await.unwrap();
        seen.extend(page.entries);
        // A newer record arrives, and a writer tries to move two others past the reader.
        backend.write([made_at(&format!("new-{}", seen.len()), 9, 0), made_at("a", 0, 0), made_at("e", 8, 0)]).await;
        after = page.next;
        if after.is_none() {
            break;
        }
    }
    assert_eq!(ids(&seen), ["a", "b", "d", "c", "e"]);
}

async fn under_random_concurrent_writes_no_page_repeats_or_skips_a_record_that_stays(backend: StoreUnderTest) {
    // Few times and sequences, so that most records tie.
    let made = |id: &str, random: &mut StdRng| {
        let mut entry = thing(id, TEXTS.choose(random).unwrap());
        let listing = entry.listing.as_mut().unwrap();
        listing.create_time = Some(Time::from_micros(random.random_range(0..4)));
        listing.sequence = random.random_range(0..3);
        Write::put(entry)
    };
    let mut random = StdRng::seed_from_u64(158);
    let staying: Vec<_> = (0..40).map(|number| format!("stays-{number:02}")).collect();
    backend.write(staying.iter().map(|id| made(id, &mut random))).await;

    let churn = async {
        loop {
            let passing = format!("passes-{}", random.random_range(0..30));
            let other = if random.random() { made(&passing, &mut random) } else { Write::delete(key(&passing)) };
            backend.write([made(staying.choose(&mut random).unwrap(), &mut random), other]).await;
        }
    };
    let read = async {
        for size in (1..=12).chain([39, 40, 41]) {
            let (mut seen, mut after) = (Vec::new(), None);
            loop {
                let page = backend.store.list(all_things(), size, after).await.unwrap();
                seen.extend(page.entries.into_iter().filter(|entry| entry.key().id.starts_with("stays")));
                after = page.next;
                if after.is_none() {
                    break;
                }
            }
            let mut seen = ids(&seen);
            seen.sort_unstable();
            assert_eq!(seen, staying, "pages of {size}");
        }
    };
    tokio::select! { () = read => (), () = churn => () }
}

const TEXTS: [&str; 6] = ["", "red", "reddish", "100%_", "o'; --", "é"];

fn random_filter(random: &mut StdRng, depth: u32) -> String {
    let text = *TEXTS.choose(random).unwrap();
    let order = *["=", "!=", "<", "<=", ">", ">="].choose(random).unwrap();
    let field = *["name", "uid", "colour", "labels.team"].choose(random).unwrap();
    match random.random_range(if depth == 0 { 3..9 } else { 0..9 }) {
        0 => format!("({} AND {})", random_filter(random, depth - 1), random_filter(random, depth - 1)),
        1 => format!("({} OR {})", random_filter(random, depth - 1), random_filter(random, depth - 1)),
        2 => format!("NOT {}", random_filter(random, depth - 1)),
        3 => format!("{field} {} \"{text}\"", ["=", "!="].choose(random).unwrap()),
        4 => format!("{field} = \"{text}*\""),
        5 => format!("{}:*", ["colour", "labels.team", "size"].choose(random).unwrap()),
        6 => format!("size {order} {}", random.random_range(-2..12)),
        7 => format!("create_time {order} \"1970-01-01T00:00:0{}Z\"", random.random_range(0..4)),
        _ => format!("shiny = {}", random.random::<bool>()),
    }
}

async fn sql_and_memory_agree_on_every_filter(backend: StoreUnderTest) {
    let mut random = StdRng::seed_from_u64(160);
    let mut entries = Vec::new();
    for number in 0..60 {
        let mut entry = thing(&format!("{}{number:02}", TEXTS[number % 6]), TEXTS.choose(&mut random).unwrap());
        let listing = entry.listing.as_mut().unwrap();
        listing.create_time = Some(Time::from_micros(random.random_range(0..4) * 1_000_000));
        listing.labels.extend(TEXTS.get(random.random_range(0..9)).map(|team| ("team".into(), (*team).into())));
        listing.add_fields(random.random_bool(0.7).then(|| ("size", random.random_range(-1..11_i64).into())));
        listing.add_fields(random.random_bool(0.7).then(|| ("shiny", random.random::<bool>().into())));
        entries.push(entry);
    }
    backend.write(entries.iter().cloned().map(Write::put)).await;

    let texts = ["name", "uid", "colour"].map(|name| (name, FieldType::Text));
    let fields =
        [&texts[..], &[("size", FieldType::Number), ("create_time", FieldType::Time), ("shiny", FieldType::Flag)]]
            .concat();
    let mut partial = 0;
    for _ in 0..400 {
        let text = random_filter(&mut random, 3);
        let filter: Filter = muster_filter::parse(&text, &fields).unwrap();
        let matching: Vec<_> = entries.iter().filter(|entry| muster_filter::matches(&filter, entry)).cloned().collect();
        let listed =
            backend.store.list(Query { filter: Some(filter), ..all_things() }, 100, None).await.unwrap().entries;
        let (mut expected, mut actual) = (ids(&matching), ids(&listed));
        expected.sort_unstable();
        actual.sort_unstable();
        assert_eq!(actual, expected, "{text}");
        partial += usize::from((1..60).contains(&actual.len()));
    }
    assert!(partial > 200, "only {partial} filters told the records apart");
}

async fn lists_by_label_and_indexed_field_follow_every_change(backend: StoreUnderTest) {
    const TESTS: [&str; 6] =
        ["labels.team", "labels.job-name", "labels.controller-uid", "phase", "series", "namespace"];
    // A series is indexed differently in the phase SUCCEEDED.
    const VALUES: [&str; 4] = [TEXTS[0], TEXTS[1], TEXTS[2], "SUCCEEDED"];
    let (mut random, mut stored) = (StdRng::seed_from_u64(9), BTreeMap::new());
    let fields: Vec<_> = TESTS[3..].iter().map(|name| (*name, FieldType::Text)).collect();
    for _ in 0..25 {
        // In one call, so that a record may be changed twice, or deleted and made again, in one batch.
        let mut transactions = Vec::new();
        for _ in 0..20 {
            let mut entry = thing(&random.random_range(0..30).to_string(), "red");
            let [team, job, job_uid, name, subject, phase, series, namespace] =
                [(); 8].map(|()| VALUES[random.random_range(0..4)]);
            entry.subject = Some(Key::new("Job", subject));
            let listing = entry.listing.as_mut().unwrap();
            (listing.create_time, listing.namespace) =
                (Some(Time::from_micros(random.random_range(0..4))), namespace.into());
            listing.labels.extend(random.random_bool(0.8).then(|| ("team".into(), team.into())));
            // These two are stored as bits, and get no term, where they repeat the name or the subject.
            listing.labels.extend([("job-name".into(), job.into()), ("controller-uid".into(), job_uid.into())]);
            listing.name = name.into();
            listing.add_fields([("phase", phase.into()), ("series", series.into())]);
            let write =
                if random.random_bool(0.2) { Write::delete(entry.key().clone()) } else { Write::put(entry.clone()) };
            stored.insert(entry.key().id.clone(), Some(entry).filter(|_| !write.delete));
            transactions.push(transaction(Vec::new(), vec![write]));
        }
        assert!(backend.send(transactions).await.iter().all(|outcome| outcome.revision != 0));

        for joint in [" AND ", " OR "].repeat(4) {
            let test =
                |_| format!("{} = '{}'", TESTS[random.random_range(0..TESTS.len())], VALUES[random.random_range(0..4)]);
            let text = (0..2).map(test).collect::<Vec<_>>().join(joint);
            let filter = muster_filter::parse(&text, &fields).unwrap();
            let mut expected = backend.store.list(all_things(), 100, None).await.unwrap().entries;
            expected.retain(|entry| muster_filter::matches(&filter, stored[&entry.key().id].as_ref().unwrap()));
            let (query, mut found, mut after) = (Query { filter: Some(filter), ..all_things() }, Vec::new(), None);
            loop {
                let page = backend.store.list(query.clone(), 3, after).await.unwrap();
                found.extend(page.entries);
                after = page.next;
                if after.is_none() {
                    break;
                }
            }
            assert_eq!(ids(&found), ids(&expected), "{text}");
        }
    }

    if let Implementation::Postgres(postgres) = &backend.implementation {
        backend.write(stored.keys().map(|id| Write::delete(key(id)))).await;
        let left: i64 =
            sqlx::query_scalar("SELECT count(*) FROM store.terms").fetch_one(&mut postgres.sql().await).await.unwrap();
        assert_eq!(left, 0);
    }
}
