use std::collections::BTreeMap;

use muster_api::{
    Time,
    store::{Entry, Key, Listing},
};

use super::{
    parse::{MAX_BYTES, MAX_DEPTH},
    *,
};

const FIELDS: [(&str, FieldType); 9] = [
    ("duration", FieldType::Duration),
    ("name", FieldType::Text),
    ("series", FieldType::Text),
    ("source.kind", FieldType::Text),
    ("phase", FieldType::Choice(&["RUNNING", "FAILED"])),
    ("restart_count", FieldType::Number),
    ("create_time", FieldType::Time),
    ("end_time", FieldType::Time),
    ("managed", FieldType::Flag),
];

fn labels() -> BTreeMap<String, String> {
    [("team", "infra"), ("app.kubernetes.io/name", "api"), ("empty", "")].map(|(k, v)| (k.into(), v.into())).into()
}

fn record() -> Entry {
    let fields = [
        ("phase", "FAILED".into()),
        ("series", "".into()),
        ("source.kind", "Job".into()),
        ("restart_count", 3.into()),
        ("managed", false.into()),
        ("duration", std::time::Duration::from_secs(179).into()),
    ];
    let mut listing = Listing {
        name: "night*ly-7".into(),
        create_time: "2026-03-01T12:00:00Z".parse::<Time>().ok(),
        labels: labels(),
        ..Listing::default()
    };
    listing.add_fields(fields);
    Entry { key: Some(Key::new("build", "1")), listing: Some(listing), ..Entry::default() }
}

#[test]
fn each_filter_matches_the_record_or_not() {
    for (filter, expected) in [
        ("", true),
        ("  ", true),
        (r#"phase = FAILED AND labels.team = "infra" AND create_time > "2026-01-01T00:00:00Z""#, true),
        ("phase=failed and source.kind=='Job'", true),
        ("phase != FAILED", false),
        ("phase = FAILED managed = true", false),
        ("NOT managed = true", true),
        ("-managed = false", false),
        ("-(phase = RUNNING OR managed = true)", true),
        // OR binds tighter: this is false AND (false OR true).
        ("phase = RUNNING AND managed = true OR restart_count = 3", false),
        ("restart_count >= 3 AND restart_count <= 3 AND restart_count > -1", true),
        ("restart_count < 3", false),
        ("duration > 2.5m AND duration = 2m59s", true),
        (r#"create_time = "2026-03-01T13:00:00+01:00""#, true),
        (r#"end_time < "2030-01-01T00:00:00Z" OR end_time > "2020-01-01T00:00:00Z""#, false),
        ("end_time:*", false),
        ("series:*", false),
        ("name:*", true),
        (r#"name = "night*""#, true),
        (r#"name = "night\*""#, false),
        (r#"name = "night\*ly-7""#, true),
        (r#"labels."app.kubernetes.io/name" = api AND labels.app.kubernetes.io/name = api"#, true),
        ("labels:empty AND labels.empty:*", true),
        ("labels:absent", false),
        ("labels.absent != x", true),
    ] {
        assert_eq!(matches(&parse(filter, &FIELDS).unwrap(), &record()), expected, "{filter}");
    }
}

#[test]
fn a_bad_filter_says_what_is_wrong_and_where() {
    let deep = format!("{}managed = true", "(".repeat(MAX_DEPTH + 1));
    let negated = format!("{}managed = true", "NOT ".repeat(1000));
    let long = "x".repeat(MAX_BYTES + 1);
    for (filter, expected) in [
        ("managed = true AND phaze = FAILED", r#"unknown field "phaze"; the fields are duration, name,"#),
        ("managed = true AND phaze = FAILED", "(at character 20)"),
        ("phase = BROKEN", r#"phase takes one of RUNNING, FAILED, not "BROKEN""#),
        ("phase = 'FAILED*'", "with no *"),
        ("create_time > 2026-01-01", "create_time takes a time in quotes"),
        ("restart_count = many", "a whole number"),
        ("duration > 90", "a duration such as 90s"),
        ("managed = yes", "true or false"),
        ("name > a", "name has no order"),
        ("name", "expected a comparison such as = after name, found the end"),
        ("name = AND managed = true", "expected a value for name"),
        ("name:api", "use name = value"),
        ("name = 'open", "no closing quote"),
        ("name = '*-7'", "* is allowed only at the end"),
        ("name = 'a\0'", "NUL"),
        ("name = a && name = b", "unexpected '&'"),
        ("(name = a", "closing parenthesis"),
        ("name = a)", r#"unexpected ")""#),
        ("name = a AND", "expected a field"),
        (&deep, "nested more than 10 deep"),
        (&negated, "nested more than 10 deep"),
        (&long, "over the limit of 8192"),
    ] {
        let error = parse(filter, &FIELDS).unwrap_err().to_string();
        assert!(error.contains(expected), "{filter:.40}: {error}");
    }
}

#[test]
fn selectors_follow_kubernetes() {
    for (selector, expected) in [
        ("", true),
        ("team=infra", true),
        ("team == infra, app.kubernetes.io/name=api", true),
        ("team=infra,absent", false),
        ("team!=infra", false),
        ("absent!=x", true),
        ("empty=", true),
        ("team in (web, infra),!absent", true),
        ("team notin (web,infra)", false),
        ("absent notin (a)", true),
    ] {
        assert_eq!(selector.parse::<Selector>().unwrap().matches(&labels()), expected, "{selector}");
    }
    for bad in ["team=a b", "=x", "a,,b", "team in (a", "team within (a)", "a/b/c", "team: infra"] {
        assert!(bad.parse::<Selector>().unwrap_err().contains("is not a label requirement"), "{bad}");
    }
}
