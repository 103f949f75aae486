use super::*;

const COOLDOWN: Duration = Duration::from_secs(30);

fn key(caller: u8) -> BreakerKey<'static> {
    BreakerKey { target: "p/m", caller: Fingerprint::of(&[caller]), settings: BreakerSettings::default() }
}

fn fail(breakers: &Breakers, callers: &[u8], blame: Blame, now: Instant) {
    for caller in callers {
        breakers.admit(key(*caller), now).unwrap().on_failure(blame, now);
    }
}

#[test]
fn only_failures_in_a_row_open_it() {
    let (breakers, now) = (Breakers::default(), Instant::now());
    for _ in 0..3 {
        fail(&breakers, &[1; 4], Blame::Unclear, now);
        breakers.admit(key(1), now).unwrap().on_success();
    }
    assert_eq!(breakers.states(), []);
    fail(&breakers, &[1; 5], Blame::Unclear, now);
    assert_eq!(breakers.admit(key(1), now).err(), Some(COOLDOWN));
    assert_eq!(breakers.states(), [("p/m".to_owned(), BreakerState::Open)]);
    assert!(breakers.would_admit(BreakerKey { target: "p/other", ..key(1) }, now));
}

#[test]
fn it_opens_for_others_only_when_the_target_is_to_blame_or_several_callers_fail() {
    for (callers, blame, is_open_for_others) in [
        (&[1, 1, 1, 1, 1][..], Blame::Unclear, false),
        (&[1, 1, 1, 1, 1, 2, 2], Blame::Unclear, false),
        (&[1, 2, 3, 4, 5], Blame::Unclear, true),
        (&[1, 1, 1, 1, 1], Blame::Target, true),
        (&[1, 2, 3, 4, 5], Blame::Client, false),
    ] {
        let (breakers, now) = (Breakers::default(), Instant::now());
        fail(&breakers, callers, blame, now);
        assert_eq!(!breakers.would_admit(key(9), now), is_open_for_others, "{callers:?} {blame:?}");
    }
}

#[test]
fn one_probe_goes_through_and_a_hang_up_hands_it_on() {
    let (breakers, start) = (Breakers::default(), Instant::now());
    fail(&breakers, &[1; 5], Blame::Target, start);
    let later = start + COOLDOWN;
    let probe = breakers.admit(key(1), later).unwrap();
    assert!(!breakers.would_admit(key(1), later) && !breakers.would_admit(key(2), later));
    drop(probe);
    fail(&breakers, &[1], Blame::Target, later);
    assert_eq!(breakers.admit(key(2), later).err(), Some(COOLDOWN));
    breakers.admit(key(1), later + COOLDOWN).unwrap().on_success();
    assert_eq!(breakers.states(), []);
}

#[test]
fn a_caller_cannot_keep_others_out_by_failing_or_holding_the_probe() {
    let (breakers, start) = (Breakers::default(), Instant::now());
    fail(&breakers, &[1; 5], Blame::Target, start);
    let later = start + COOLDOWN;
    fail(&breakers, &[1], Blame::Unclear, later);
    assert!(!breakers.would_admit(key(1), later) && breakers.would_admit(key(2), later));

    let _slow = breakers.admit(key(3), later).unwrap();
    assert!(!breakers.would_admit(key(2), later) && breakers.would_admit(key(2), later + MAX_PROBE_TIME));
}

#[test]
fn streams_that_break_off_open_it_although_each_began_well() {
    let (breakers, start) = (Breakers::default(), Instant::now());
    let break_off = |now| {
        breakers.admit(key(1), now).unwrap().on_stream_start();
        breakers.resume(key(1)).on_broken_stream(now);
    };
    (0..4).for_each(|_| break_off(start));
    breakers.resume(key(1)).on_success();
    (0..5).for_each(|_| break_off(start));
    assert!(!breakers.would_admit(key(1), start));

    break_off(start + COOLDOWN);
    assert!(!breakers.would_admit(key(1), start + COOLDOWN));
}

#[test]
fn made_up_model_names_do_not_push_out_a_target_that_another_caller_has_met() {
    let (breakers, now) = (Breakers::default(), Instant::now());
    fail(&breakers, &[1; 5], Blame::Target, now);
    let now = now + Duration::from_secs(1);
    for number in 0..=MAX_TARGETS {
        let target = &format!("p/{number}");
        breakers.admit(BreakerKey { target, ..key(6) }, now).unwrap().on_failure(Blame::Unclear, now);
    }
    assert_eq!(breakers.states().len(), MAX_TARGETS);
    assert!(!breakers.would_admit(key(9), now));
}
