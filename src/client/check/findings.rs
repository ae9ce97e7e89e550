//! Judges a survey of a cluster.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Serialize;

use super::survey::{MemberAnswers, MemberReport, hashed_revisions};
use quorate_model::text::size;

pub const EXPIRY_NOTICE_S: i64 = 30 * DAY_S;
const DAY_S: i64 = 24 * 3600;
/// Past this a follower needs a snapshot, by default.
const LAG_ENTRIES_MAX: u64 = 5000;
const QUOTA_WARN_PERCENT: i64 = 80;
const QUOTA_FAIL_PERCENT: i64 = 95;
const WATCH_LAG_REVISIONS_MAX: f64 = 1000.0;
/// So many versions that newer ones have replaced are worth a compaction.
const OLD_VERSIONS_MAX: f64 = 10_000.0;
const COMPACTION_AGE_MAX_S: i64 = 2 * 3600;
const BACKUP_DELAY_MAX_S: i64 = 60;
const FSYNC_MAX: Duration = Duration::from_millis(10);
const ROUND_TRIP_MAX: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    Warn,
    Fail,
}

use Verdict::{Fail, Warn};

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub status: Verdict,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<&'static str>,
}

/// One observation. Those that are no problem have no advice.
type Note = (Verdict, String, Option<&'static str>);

fn fine(detail: impl Into<String>) -> Note {
    (Verdict::Ok, detail.into(), None)
}

fn problem(verdict: Verdict, detail: String, advice: &'static str) -> Note {
    (verdict, detail, Some(advice))
}

pub fn unreachable(detail: String) -> Finding {
    let advice = "Check that a member runs there, and check --endpoints, --cacert, --cert, --key and --user.";
    Finding { check: "connection", status: Fail, detail, advice: Some(advice) }
}

/// For each check its problems, or else one finding that sums it up.
pub fn of(survey: &[MemberReport], now_s: i64) -> Vec<Finding> {
    let up: Vec<_> =
        survey.iter().filter_map(|m| Some((name(m), m.answers.as_ref().ok()?))).collect();
    let each = |judge: &dyn Fn(&str, &MemberAnswers) -> Note| {
        up.iter().map(|(name, answers)| judge(name, answers)).collect()
    };
    let committed = up.iter().map(|(_, answers)| answers.status.raft_index).max().unwrap_or(0);
    let checks: [(_, Vec<Note>); 14] = [
        ("members", survey.iter().map(started).collect()),
        ("leader", vec![leader(survey, &up)]),
        ("hashes", hashes(&up)),
        ("lag", each(&|name, answers| lag(name, answers, committed))),
        ("alarms", alarms(&up)),
        ("quota", each(&quota)),
        ("disk space", each(&disk_space)),
        ("compaction", each(&|name, answers| compaction(name, answers, now_s))),
        ("backup", backup(&up, now_s)),
        ("encryption", encryption(&up, survey.len())),
        ("watchers", each(&watchers)),
        (
            "fsync",
            each(&|name, answers| {
                let advice = "Give the log a faster disk, or one of its own with --wal-dir.";
                latency(name, answers, ("etcd_disk_wal_fsync_duration_seconds", FSYNC_MAX), advice)
            }),
        ),
        (
            "peer latency",
            each(&|name, answers| {
                let advice = "Look for a busy link or CPU. Between distant sites, raise --heartbeat-interval and --election-timeout.";
                latency(
                    name,
                    answers,
                    ("etcd_network_peer_round_trip_time_seconds", ROUND_TRIP_MAX),
                    advice,
                )
            }),
        ),
        ("certificates", each(&|name, answers| certificates(name, answers, now_s))),
    ];
    let mut findings = Vec::new();
    for (check, notes) in checks {
        let (good, mut shown): (Vec<_>, Vec<_>) =
            notes.into_iter().partition(|note| note.0 == Verdict::Ok);
        if shown.is_empty() {
            shown.push(fine(Vec::from_iter(good.into_iter().map(|note| note.1)).join(", ")));
        }
        let finding = |(status, detail, advice)| Finding { check, status, detail, advice };
        findings.extend(shown.into_iter().map(finding));
    }
    findings
}

fn name(member: &MemberReport) -> String {
    crate::client::members::name(&member.listed)
}

fn started(member: &MemberReport) -> Note {
    let name = name(member);
    match &member.answers {
        Err(cause) => problem(
            Fail,
            format!("{name}: {cause}"),
            "Start the member and read its log, or take it out with `etcdctl member remove`.",
        ),
        Ok(_) if member.listed.is_learner => problem(
            Warn,
            format!("{name} is a learner"),
            "Run `etcdctl member promote` once it has caught up.",
        ),
        Ok(_) => fine(format!("{name} started")),
    }
}

fn leader(survey: &[MemberReport], up: &[(String, &MemberAnswers)]) -> Note {
    let leader_of = |answers: &MemberAnswers| match survey
        .iter()
        .find(|m| m.listed.id == answers.status.leader)
    {
        Some(leader) => format!("{} in term {}", name(leader), answers.status.raft_term),
        None => "nobody".to_owned(),
    };
    match Vec::from_iter(BTreeSet::from_iter(up.iter().map(|(_, answers)| leader_of(answers))))
        .as_slice()
    {
        [only] if only != "nobody" => fine(only),
        _ => {
            let views =
                up.iter().map(|(name, answers)| format!("{name} follows {}", leader_of(answers)));
            let advice = "Bring a majority of the members up, and check that their peer URLs reach each other.";
            problem(Fail, Vec::from_iter(views).join(", "), advice)
        }
    }
}

fn hashes(up: &[(String, &MemberAnswers)]) -> Vec<Note> {
    let (mut notes, mut hashes) = (Vec::new(), Vec::new());
    for (name, hash) in up.iter().filter_map(|(name, answers)| Some((name, answers.hash.as_ref()?)))
    {
        match hash {
            Ok(hash) => hashes.push((name, hash)),
            Err(cause) => notes.push(problem(Warn, format!("{name} gave no hash: {cause}"), "Run it as a user with the root role, and with a --command-timeout that suits the data's size.")),
        }
    }
    let Some((_, first)) = hashes.first() else { return notes };
    let (alike, others): (Vec<_>, Vec<_>) =
        hashes.iter().partition(|(_, hash)| hashed_revisions(hash) == hashed_revisions(first));
    for (name, _) in others {
        notes.push(problem(
            Warn,
            format!("{name} is at another revision or compaction"),
            "Run the check again once every member has caught up.",
        ));
    }
    notes.push(if alike.iter().all(|(_, hash)| hash.hash == first.hash) {
        fine(format!("{} on {} members at revision {}", first.hash, alike.len(), first.hash_revision))
    } else {
        let each = Vec::from_iter(alike.iter().map(|(name, hash)| format!("{name} has {}", hash.hash)));
        let advice = "Stop the member that differs from the majority, move its member/snap away, and start it again.";
        problem(Fail, format!("at revision {}, {}", first.hash_revision, each.join(", ")), advice)
    });
    notes
}

fn lag(name: &str, answers: &MemberAnswers, committed: u64) -> Note {
    let entries = committed.saturating_sub(answers.status.raft_applied_index);
    let detail = format!("{name} {entries} entries");
    if entries > LAG_ENTRIES_MAX {
        return problem(
            Warn,
            detail,
            "Wait for it to catch up before the next change. If it does not, check its disk and network.",
        );
    }
    fine(detail)
}

fn alarms(up: &[(String, &MemberAnswers)]) -> Vec<Note> {
    let errors = up.iter().flat_map(|(_, answers)| &answers.status.errors);
    let alarms = BTreeSet::from_iter(errors.filter(|error| error.contains("alarm:")));
    let note = |alarm: &String| {
        let advice = if alarm.contains("NOSPACE") {
            "Delete what is not needed (see `quorate usage`), compact, defragment, and then run `etcdctl alarm disarm`."
        } else {
            "Stop that member, move its member/snap away, start it, and run `etcdctl alarm disarm`."
        };
        let is_its = |answers: &MemberAnswers| {
            alarm.contains(&format!(
                "memberID:{} ",
                answers.status.header.unwrap_or_default().member_id
            ))
        };
        let member =
            up.iter().find(|(_, answers)| is_its(answers)).map(|(name, _)| format!(" (on {name})"));
        problem(Fail, alarm.trim().to_owned() + &member.unwrap_or_default(), advice)
    };
    alarms.into_iter().map(note).chain([fine("none")]).collect()
}

fn quota(name: &str, MemberAnswers { status, .. }: &MemberAnswers) -> Note {
    if status.db_size_quota <= 0 {
        return fine(format!("{name} has none"));
    }
    let percent = status.db_size_in_use.saturating_mul(100) / status.db_size_quota;
    let (detail, advice) = (
        format!("{name} {percent}% used"),
        "Compact or delete keys, or raise --quota-backend-bytes.",
    );
    match percent {
        QUOTA_FAIL_PERCENT.. => problem(Fail, detail, advice),
        QUOTA_WARN_PERCENT.. => problem(Warn, detail, advice),
        _ => fine(detail),
    }
}

/// The other checks report a member that gives no metrics, and etcd lacks some of these.
fn gauge(answers: &MemberAnswers, name: &str) -> Option<f64> {
    answers.metrics.as_ref().ok()?.gauges(name, "").next().map(|(_, value)| value)
}

fn disk_space(name: &str, answers: &MemberAnswers) -> Note {
    let Some(free) = gauge(answers, "quorate_store_disk_free_bytes") else {
        return fine(format!("{name} does not say"));
    };
    let (free, needed) = (free as u64, answers.status.db_size_in_use.unsigned_abs());
    if free >= needed {
        return fine(format!("{name} {} free", size(free)));
    }
    let detail =
        format!("{name} has {} free, and a defragmentation needs {}", size(free), size(needed));
    problem(
        Warn,
        detail,
        "Make room on the data directory's disk, or compact and delete keys first.",
    )
}

fn compaction(name: &str, answers: &MemberAnswers, now_s: i64) -> Note {
    let Some(old) = gauge(answers, "quorate_store_replaced_values") else {
        return fine(format!("{name} does not say"));
    };
    let read = |name: &str| gauge(answers, name).unwrap_or(0.0);
    let compacted = read("etcd_debugging_mvcc_compact_revision");
    // A member forgets the time of the last compaction when it restarts.
    let last =
        read("etcd_debugging_mvcc_db_compaction_last").max(read("process_start_time_seconds"));
    let is_recent = compacted > 0.0 && now_s - (last as i64) < COMPACTION_AGE_MAX_S;
    let is_automatic = read("quorate_auto_compaction_enabled") > 0.0;
    if is_recent || is_automatic || old < OLD_VERSIONS_MAX {
        return fine(format!("{name} keeps {old} old versions"));
    }
    let when = if compacted > 0.0 {
        "has not been compacted for 2 hours"
    } else {
        "has never been compacted"
    };
    let advice = "Set --auto-compaction-retention, or see why the client that compacts has stopped. `quorate usage` shows what the history takes.";
    problem(Warn, format!("{name} keeps {old} old versions, and {when}"), advice)
}

fn backup(up: &[(String, &MemberAnswers)], now_s: i64) -> Vec<Note> {
    let latest =
        |name| up.iter().filter_map(|(_, answers)| gauge(answers, name)).map(|n| n as i64).max();
    let Some(interval_s) = latest("quorate_backup_interval_seconds") else {
        return vec![fine("no continuous backup is set")];
    };
    let advice = "The leader's log says why. Check --backup-url, its credentials and its room.";
    let mut notes =
        vec![match latest("quorate_backup_last_saved_timestamp_seconds").unwrap_or(0) {
            0 => problem(Warn, "nothing has been saved yet".into(), advice),
            at if now_s - at > 3 * interval_s + BACKUP_DELAY_MAX_S => {
                problem(Fail, format!("the newest saved change is {} s old", now_s - at), advice)
            }
            at => fine(format!("saved up to {} s ago", (now_s - at).max(0))),
        }];
    if latest("quorate_backup_last_break_timestamp_seconds").is_some_and(|at| now_s - at < DAY_S) {
        let detail = "some moments of the last day cannot be restored".into();
        notes.push(problem(Warn, detail, "`quorate backup list` shows those that can."));
    }
    let lacks_url = |answers: &MemberAnswers| {
        answers.metrics.is_ok() && gauge(answers, "quorate_backup_interval_seconds").is_none()
    };
    notes.extend(up.iter().filter(|(_, answers)| lacks_url(answers)).map(|(name, _)| {
        problem(
            Warn,
            format!("{name} has no backup URL, and would save nothing as the leader"),
            "Give every member --backup-url.",
        )
    }));
    let pages = up.iter().filter_map(|(_, answers)| answers.metrics.as_ref().ok());
    let urls =
        pages.flat_map(|page| page.gauges("quorate_backup_info", "url").filter_map(|(url, _)| url));
    let urls = Vec::from_iter(std::collections::BTreeSet::from_iter(urls));
    if urls.len() > 1 {
        let detail =
            format!("the members save to different URLs: {}", crate::printable(&urls.join(", ")));
        notes.push(problem(Warn, detail, "Give every member the same --backup-url."));
    }
    notes
}

fn encryption(up: &[(String, &MemberAnswers)], members: usize) -> Vec<Note> {
    let pages =
        up.iter().filter_map(|(name, answers)| Some((name, answers.metrics.as_ref().ok()?)));
    let (mut keys, mut notes) = (Vec::new(), Vec::new());
    for (name, page) in pages {
        let key = page.gauges("quorate_encryption_key_info", "key_id").find_map(|(key, _)| key);
        keys.push((name, key.unwrap_or("none")));
        for (place, count) in page.gauges("quorate_encryption_stale_files", "place") {
            let (what, advice) = match place {
                _ if count == 0.0 => continue,
                Some("damaged") => (
                    "member/snap/db.damaged is never rewritten",
                    "Delete it, since it may be in the clear or under an old key.",
                ),
                Some("backup") => (
                    "the backup is not yet all under its setting",
                    "Keep the old keys, and wait. If this lasts, the leader's log says why.",
                ),
                _ => (
                    "the database is not yet under its setting",
                    "Keep the old keys, and wait. If this lasts, the member's log says why.",
                ),
            };
            notes.push(problem(Warn, format!("{name}: {what}"), advice));
        }
    }
    notes.push(match keys.first() {
        Some((_, first)) if keys.iter().any(|(_, key)| key != first) => {
            let each = Vec::from_iter(keys.iter().map(|(name, key)| format!("{name} {key}")));
            let detail = format!("the members write with different keys: {}", each.join(", "));
            problem(
                Warn,
                detail,
                "Give every member the same --encryption-key-file, and restart it.",
            )
        }
        None => fine("unknown"),
        Some((_, "none")) if keys.len() < members => fine("off on the members that answered"),
        Some((_, "none")) => fine("off"),
        Some((_, key)) if keys.len() < members => problem(
            Warn,
            format!(
                "only {} of {members} members have said that they write with key {key}",
                keys.len()
            ),
            "Keep the old keys until every member answers.",
        ),
        Some((_, key)) => fine(format!("all data is under key {key}")),
    });
    notes
}

fn watchers(name: &str, answers: &MemberAnswers) -> Note {
    let Some(lag) = gauge(answers, "quorate_watch_lag_revisions") else {
        return fine(format!("{name} does not say"));
    };
    if lag <= WATCH_LAG_REVISIONS_MAX {
        return fine(format!("{name} {lag} revisions behind"));
    }
    let advice =
        "Find its client with `quorate top --sort lag`. A compaction past it will end the watch.";
    problem(Warn, format!("{name} has a watcher that is {lag} revisions behind"), advice)
}

fn no_metrics(name: &str, cause: &str) -> Note {
    problem(
        Warn,
        format!("{name} gave no metrics: {cause}"),
        "This check reads /metrics on the client port.",
    )
}

fn latency(
    name: &str,
    answers: &MemberAnswers,
    (histogram, max): (&str, Duration),
    advice: &'static str,
) -> Note {
    match answers.metrics.as_ref().map(|metrics| metrics.p99(histogram)) {
        Err(cause) => no_metrics(name, cause),
        Ok(None) => fine(format!("{name} has no samples")),
        Ok(Some(p99)) if p99 > max => {
            problem(Warn, format!("{name} p99 {p99:.1?}, over {max:?}"), advice)
        }
        Ok(Some(p99)) => fine(format!("{name} p99 {p99:.1?}")),
    }
}

fn certificates(name: &str, answers: &MemberAnswers, now_s: i64) -> Note {
    let metrics = match &answers.metrics {
        Ok(metrics) => metrics,
        Err(cause) => return no_metrics(name, cause),
    };
    let expiries = metrics.gauges("quorate_tls_certificate_expiry_timestamp_seconds", "file");
    let Some((left_s, file)) =
        expiries.map(|(file, at)| ((at as i64).saturating_sub(now_s), file)).min()
    else {
        return fine(format!("{name} has none"));
    };
    let file = file.unwrap_or("a certificate");
    let (days, advice) =
        (left_s / DAY_S, "Replace the file. The member reloads it without a restart.");
    match left_s {
        ..0 => problem(Fail, format!("{name}: {file} has expired"), advice),
        0..EXPIRY_NOTICE_S => {
            problem(Warn, format!("{name}: {file} expires in {days} days"), advice)
        }
        _ => fine(format!("{name} {days} days left")),
    }
}

#[cfg(test)]
mod tests {
    use quorate_proto::etcdserverpb as pb;

    use super::super::metrics_page::MetricsPage;
    use super::*;

    fn healthy(id: u64) -> MemberReport {
        let status = pb::StatusResponse {
            leader: 1,
            raft_term: 2,
            raft_index: 9000,
            raft_applied_index: 9000,
            db_size_quota: 100,
            ..Default::default()
        };
        let hash = Some(Ok(pb::HashKvResponse { hash: 7, ..Default::default() }));
        let listed = pb::Member { id, name: format!("m{id}"), ..Default::default() };
        MemberReport {
            listed,
            answers: Ok(MemberAnswers { status, hash, metrics: Ok(MetricsPage::default()) }),
        }
    }

    fn problems_after(change: impl FnOnce(&mut MemberAnswers)) -> Vec<(&'static str, Verdict)> {
        let mut survey = [1, 2, 3].map(healthy);
        change(survey[2].answers.as_mut().unwrap());
        let findings =
            of(&survey, 1000).into_iter().filter(|finding| finding.status != Verdict::Ok);
        findings.inspect(|f| assert!(f.advice.is_some())).map(|f| (f.check, f.status)).collect()
    }

    #[test]
    fn each_problem_is_found_by_its_own_check_alone() {
        let page = MetricsPage::parse;
        let slow = |name| {
            let buckets = format!("{name}_bucket{{le=\"1\"}} 5\n{name}_bucket{{le=\"+Inf\"}} 5");
            page(&format!("# TYPE {name} histogram\n{buckets}"))
        };
        let expiring = |at| {
            let name = "quorate_tls_certificate_expiry_timestamp_seconds";
            page(&format!("# TYPE {name} gauge\n{name}{{file=\"/cn=a/cert.pem\"}} {at}"))
        };
        let with = |gauges: &[(&str, u32)]| {
            let lines = gauges.iter().map(|(name, n)| format!("# TYPE {name} gauge\n{name} {n}\n"));
            problems_after(|a| {
                (a.metrics, a.status.db_size_in_use) = (page(&String::from_iter(lines)), 50)
            })
        };
        let long = ("quorate_store_replaced_values", 10_000);
        assert_eq!(problems_after(|_| {}), []);
        assert_eq!(with(&[("quorate_store_replaced_values", 9_999)]), []);
        assert_eq!(with(&[long, ("etcd_debugging_mvcc_compact_revision", 5)]), []);
        assert_eq!(with(&[long, ("quorate_auto_compaction_enabled", 1)]), []);
        assert_eq!(with(&[("quorate_store_disk_free_bytes", 50)]), []);
        for (found, check, verdict) in [
            (with(&[long]), "compaction", Warn),
            (with(&[("quorate_store_disk_free_bytes", 49)]), "disk space", Warn),
            (with(&[("quorate_watch_lag_revisions", 1001)]), "watchers", Warn),
            (problems_after(|a| a.status.leader = 0), "leader", Fail),
            (problems_after(|a| a.status.raft_term = 3), "leader", Fail),
            (problems_after(|a| a.hash = Some(Ok(Default::default()))), "hashes", Fail),
            (problems_after(|a| a.hash = Some(Err("denied".into()))), "hashes", Warn),
            (problems_after(|a| a.status.raft_applied_index = 1), "lag", Warn),
            (
                problems_after(|a| a.status.errors = vec!["memberID:3 alarm:NOSPACE".into()]),
                "alarms",
                Fail,
            ),
            (problems_after(|a| a.status.db_size_in_use = 80), "quota", Warn),
            (problems_after(|a| a.status.db_size_in_use = 95), "quota", Fail),
            (
                problems_after(|a| a.metrics = slow("etcd_disk_wal_fsync_duration_seconds")),
                "fsync",
                Warn,
            ),
            (
                problems_after(|a| a.metrics = slow("etcd_network_peer_round_trip_time_seconds")),
                "peer latency",
                Warn,
            ),
            (problems_after(|a| a.metrics = expiring(999)), "certificates", Fail),
            (problems_after(|a| a.metrics = expiring(1001)), "certificates", Warn),
        ] {
            assert_eq!(found, [(check, verdict)]);
        }
    }
}
