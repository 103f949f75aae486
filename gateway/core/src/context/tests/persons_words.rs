//! What the person typed stays, word for word, and nothing else is taken for it.

use super::*;

fn ticket() -> String {
    lines(40, |n| {
        format!("{n}. When the queue is in state {n}, put_{n} returns the number of waiting getters.")
    })
}

fn sent_after(earlier: &[Value]) -> SentRequest {
    Fixture::new(&json!({"budget": 3000}))
        .send(&[&opening(), &routine(0..2), earlier, &routine(2..40)].concat())
}

fn named(name: &str, text: &str) -> Value {
    json!({"role": "user", "name": name, "content": text})
}

#[test]
fn the_persons_words_stay_whatever_they_look_like() {
    let (reply, action) = (says("assistant", "Done."), says("assistant", "Let me look.\n```sh\nls\n```"));
    for (before, message) in [
        (&reply, says("user", ticket())),
        (&reply, says("user", "记住：中午之前不要给司机打电话。")),
        (&reply, says("user", format!("Observation: it is slow.\n{}", ticket()))),
        (&reply, says("user", json!({"rules": ticket()}).to_string())),
        (&reply, says("user", format!("<system-reminder>Be brief.</system-reminder>\n{}", ticket()))),
        (&reply, says("user", format!("<task-notification>Done.</task-notification>\n{}", ticket()))),
        (&reply, named("alice", &ticket())),
        (&reply, named("user_proxy_agent", &ticket())),
        (&reply, says("user", format!("Result of calling the endpoint is still 500.\n{}", ticket()))),
        (&reply, says("user", format!("Note: the schema changed on disk since you read it.\n{}", ticket()))),
        (&action, says("user", format!("exit code 2 again.\n{}", ticket()))),
        (&action, says("user", json!({"rules": ticket()}).to_string())),
        (&action, says("user", ticket())),
    ] {
        let sent = sent_after(&[before.clone(), message.clone()]);

        assert!(sent.has(message["content"].as_str().unwrap()) && sent.tokens <= 3000, "{message}");
    }
}

#[test]
fn an_observation_or_another_agents_report_is_a_result() {
    let (reply, action) =
        (says("assistant", "Look it up."), says("assistant", "Let me look.\n```sh\nls\n```"));
    for (before, message) in [
        (&action, says("user", format!("<returncode>0</returncode>\n<output>\n{}</output>", ticket()))),
        (&action, says("user", format!("Observation:\n{}", ticket()))),
        (&says("assistant", "Action: list_rules"), says("user", json!({"rules": ticket()}).to_string())),
        (&reply, named("WebSurfer", &ticket())),
        (
            &reply,
            says("user", format!("<task-notification><result>{}</result></task-notification>", ticket())),
        ),
        (&reply, says("user", format!("<subagent_notification>{}</subagent_notification>", ticket()))),
    ] {
        assert!(!sent_after(&[before.clone(), message.clone()]).has("20. When the queue"), "{message}");
    }
}

#[test]
fn a_short_answer_keeps_its_question() {
    let choices = "Which database shall I drop?\n1. staging_eu\n2. staging_us";
    for reply in
        [format!("{}\n{choices}", prose(600, 1)), format!("{}\n{choices}\n{}", prose(600, 1), prose(300, 2))]
    {
        let later = (0..5).flat_map(|n| [says("assistant", prose(50, n)), says("user", "Go on.")]);
        let sent = sent_after(
            &[vec![says("assistant", reply), says("user", "The second.")], later.collect()].concat(),
        );

        assert!(sent.find(choices)[0] < sent.find("The second.")[0] && !sent.has(&prose(600, 1)));
    }
}

#[test]
fn words_that_pass_the_budget_take_the_request_over_it() {
    let long = prose(5000, 7);
    let messages =
        [opening(), routine(0..2), vec![says("assistant", "Done."), says("user", &*long)], routine(2..60)];

    let sent =
        Fixture::new(&json!({"budget": 3000, "hard_cap": 4000, "result_cap": 500})).send(&messages.concat());

    assert!(sent.has(&long) && sent.tokens > 4000);
}

#[test]
fn words_that_come_with_a_tools_result_stay() {
    let typed = "Leave the archive alone.";
    let queued = format!(
        "<system-reminder>\nThe user sent a new message while you were working:\n{typed}\n</system-reminder>"
    );
    let refusal = format!(
        "The user doesn't want to proceed with this tool use. {}. The user said:\n{typed}",
        prose(200, 1)
    );
    let question = json!({"questions": [{"question": "What about the archive?"}]});
    for step in [
        claude_step(
            "Bash",
            &json!({}),
            json!({"content": prose(900, 1)}),
            &["[Request interrupted by user]", typed],
        ),
        claude_step("Bash", &json!({}), json!({"content": format!("{}\n{queued}", prose(900, 1))}), &[]),
        claude_step("Edit", &json!({}), json!({"content": refusal, "is_error": true}), &[]),
        claude_step(
            "AskUserQuestion",
            &question,
            json!({"content": format!("{} {typed}", prose(200, 1))}),
            &[],
        ),
    ] {
        let messages = [vec![says("user", "Tidy up.")], step, claude_routine(0..40)].concat();

        let sent = Fixture::of_messages(&json!({"budget": 3000})).send(&messages);

        assert!(sent.has(typed) && !sent.has(&prose(900, 1)), "{}", messages[2]);
    }
}

#[test]
fn the_persons_picture_stays() {
    let picture =
        json!({"type": "image_url", "image_url": {"url": "https://example.com/a.png", "detail": "low"}});
    let opened = json!({"type": "text", "text": "<ide_opened_file>a.rs</ide_opened_file>"});

    for content in [json!([picture]), json!([opened, picture])] {
        let message = json!({"role": "user", "content": content});

        assert!(sent_after(&[says("assistant", "Show me."), message]).has("https://example.com/a.png"));
    }
}

#[test]
fn a_long_chat_holds_its_budget_while_the_persons_words_fit() {
    let turns =
        (0..70).flat_map(|n| [says("assistant", prose(400, n)), says("user", format!("And point {n}?"))]);

    let sent = Fixture::new(&json!({"budget": 4000})).send(&[opening(), turns.collect()].concat());

    assert!(sent.tokens <= 4000 && (0..70).all(|n| sent.has(&format!("And point {n}?"))), "{}", sent.tokens);
}

#[test]
fn a_question_that_ends_a_step_with_calls_stays_too() {
    let question = "Shall I drop the table or only rename it?";
    let reply = says("assistant", format!("{}\n{question}", prose(400, 1)));
    for items in [
        [json!({"type": "web_search_call", "action": {"query": "drop table"}}), reply.clone()],
        [reply, says("user", "<subagent_notification>Finished.</subagent_notification>")],
    ] {
        let items = [
            vec![says("user", "Go.")],
            items.into(),
            vec![says("user", "The first.")],
            codex_routine(0..400),
        ];

        let sent = Fixture::of_responses(&json!({"budget": 3000})).send(&items.concat());

        assert!(sent.find(question)[0] < sent.find("The first.")[0] && !sent.has(&prose(400, 1)));
    }
}

#[test]
fn only_the_persons_own_words_can_pass_the_hard_cap() {
    let edit = |n: usize| step("", "Edit", &json!({"file_path": format!("f{n}.rs")}), &prose(99, n));
    let turn =
        |n| [edit(n), vec![says("assistant", prose(60, n)), says("user", format!("Now file {n}."))]].concat();

    let messages = [opening(), (0..150).flat_map(turn).collect()].concat();
    let sent = Fixture::new(&json!({"budget": 3000, "hard_cap": 3000})).send(&messages);

    assert!(sent.tokens <= 3000 && (0..150).all(|n| sent.has(&format!("Now file {n}."))), "{}", sent.tokens);
    assert!(sent.has("f147.rs"), "{}", sent.text());
}
