//! What steers the agent stays, in order, for as long as it is in force.

use super::*;

fn procedure() -> String {
    lines(12, |n| format!("Step {n}: {}", prose(20, n)))
}

fn reminder(text: &str) -> String {
    format!("<system-reminder>\n{text}\n</system-reminder>")
}

fn claude_after(earlier: &[Value]) -> SentRequest {
    let messages =
        [&[says("user", "Tidy up.")], &claude_routine(0..2)[..], earlier, &claude_routine(2..50)].concat();
    Fixture::of_messages(&json!({"budget": 4000})).send(&messages)
}

fn codex_after(earlier: &[Value]) -> SentRequest {
    let messages =
        [&[says("user", "Tidy up.")], &codex_routine(0..2)[..], earlier, &codex_routine(2..50)].concat();
    Fixture::of_responses(&json!({"budget": 4000})).send(&messages)
}

#[test]
fn the_newest_mode_notice_stays_the_newest() {
    let (on, off) = ("Plan mode is active. Make no edits.", "You have exited plan mode.");
    let shapes: [fn(&str) -> Vec<Value>; 3] = [
        |notice| vec![says("assistant", "Ready."), says("user", "Next."), says("system", notice)],
        |notice| claude_step("Bash", &json!({}), json!({"content": "ok"}), &[&reminder(notice)]),
        |notice| claude_step("Bash", &json!({}), json!({"content": prose(400, 1) + &reminder(notice)}), &[]),
    ];
    for (number, shape) in shapes.into_iter().enumerate() {
        for (notices, last, other) in [(&[on, off, on, off][..], off, on), (&[on, off, on], on, off)] {
            let turns = notices.iter().flat_map(|notice| [shape(notice), claude_routine(0..6)].concat());

            let sent = claude_after(&turns.collect::<Vec<_>>());

            assert!(sent.has(other) && sent.find(last).last() > sent.find(other).last(), "shape {number}");
        }
    }
}

#[test]
fn skills_and_project_notes_stay_in_each_clients_shape() {
    let text = procedure();
    let launched = json!({"content": "Launching skill: close"});
    for step in [
        claude_step(
            "Skill",
            &json!({}),
            launched,
            &[&format!("Base directory for this skill: /s\n\n{text}")],
        ),
        claude_step(
            "skill",
            &json!({}),
            json!({"content": format!("<skill_content>{text}</skill_content>")}),
            &[],
        ),
        claude_step("activate_skill", &json!({"name": "close"}), json!({"content": text}), &[]),
        claude_step(
            "Read",
            &json!({}),
            json!({"content": format!("code\n{}", reminder(&format!("Contents of CLAUDE.md:\n{text}")))}),
            &[],
        ),
    ] {
        assert!(claude_after(&step).has(text.trim()), "{}", step[0]);
    }
    for items in [
        codex_step("exec_command", &json!({"cmd": "sed -n '1,200p' .codex/skills/close/SKILL.md"}), &text),
        codex_step("exec_command", &json!({"cmd": "pwd && cat AGENTS.md && make"}), &text),
        vec![says(
            "assistant",
            format!("{}<proposed_plan>\n{text}</proposed_plan>", lines(9, |n| prose(9, n))),
        )],
        vec![says("user", format!("<skill>\n{text}</skill>"))],
        vec![says("user", format!("# AGENTS.md instructions for /w\n<INSTRUCTIONS>\n{text}</INSTRUCTIONS>"))],
        vec![says("developer", &*text)],
    ] {
        assert!(codex_after(&items).has(&text), "{}", items[0]);
    }
}

#[test]
fn only_the_latest_plan_stays() {
    for tool in ["TodoWrite", "update_plan", "todowrite", "write_todos", "ExitPlanMode"] {
        let plan = |seed| codex_step(tool, &json!({"plan": [{"step": prose(200, seed)}]}), "Plan updated");

        let sent = codex_after(
            &[plan(1), codex_routine(60..70), plan(2), vec![says("assistant", "Plan: test.")]].concat(),
        );

        assert!(sent.has(&prose(200, 2)) && !sent.has(&prose(200, 1)), "{tool}");
    }
}

#[test]
fn a_task_stays_until_it_is_completed() {
    let create = |n: usize| {
        let input = json!({"subject": format!("Part {n}"), "description": prose(150, n)});
        claude_step("TaskCreate", &input, json!({"content": format!("Task #{n} created successfully")}), &[])
    };
    let done = claude_step(
        "TaskUpdate",
        &json!({"taskId": "1", "status": "completed"}),
        json!({"content": "Updated"}),
        &[],
    );

    let blocked = json!({"taskId": "2", "addBlockedBy": ["1"]});
    let blocked = claude_step("TaskUpdate", &blocked, json!({"content": "Updated"}), &[]);

    let sent = claude_after(&[create(1), create(2), blocked, claude_routine(60..80), done].concat());

    assert!(sent.has(&prose(150, 2)) && !sent.has(&prose(150, 1)));
}

#[test]
fn notices_that_repeat_or_lapse_do_not_pile_up() {
    let turn = |n: usize| {
        let changed =
            format!("Note: /w/a.rs was modified, either by the user or by a linter. {}", prose(150, n));
        let tasks = format!("The task tools haven't been used recently. {}", prose(150, n));
        let notices =
            [changed, tasks, format!("Be brief. {}", prose(60, 0))].map(|text| says("system", text));
        [claude_routine(n..n + 1), notices.into()].concat()
    };

    let sent = claude_after(&(0..40).flat_map(turn).collect::<Vec<_>>());

    let counts = ["was modified", "The task tools", "Be brief."].map(|text| sent.find(text).len());
    assert!(counts == [0, 1, 1] && sent.has(&prose(150, 39)) && sent.tokens <= 4000, "{counts:?}");
}

#[test]
fn items_that_change_settings_or_tools_or_are_unknown_stay() {
    for item in [
        json!({"type": "configuration_update", "reasoning": {"effort": "low"}}),
        json!({"type": "additional_tools", "tools": [{"type": "function", "name": "refund"}]}),
        json!({"type": "tool_search_output", "execution": "server", "tools": [{"name": "refund"}]}),
        json!({"type": "mcp_list_tools", "server_label": "shop", "tools": []}),
        json!({"type": "item_reference", "id": "msg_1"}),
        json!({"type": "hologram", "id": "h"}),
    ] {
        assert!(codex_after(std::slice::from_ref(&item)).messages.contains(&item), "{item}");
    }
    let loaded = json!({"content": [{"type": "tool_reference", "tool_name": "Monitor"}]});
    for messages in [
        claude_step("ToolSearch", &json!({}), loaded, &[]),
        vec![json!({"role": "system", "content": [{"type": "tool_removal", "tool": {"name": "refund"}}]})],
        vec![json!({"role": "system", "output_config": {"effort": "low"}})],
        vec![
            json!({"role": "assistant", "content": [{"type": "hologram"}]}),
            says("user", "<bash-stdout></bash-stdout>"),
        ],
    ] {
        assert!(
            claude_after(&messages).messages.windows(messages.len()).any(|it| it == messages),
            "{}",
            messages[0]
        );
    }
}

#[test]
fn a_count_after_every_result_keeps_only_the_newest_step() {
    let counters: [fn(usize) -> String; 2] = [
        |n| format!("<total_tokens>{n} tokens left</total_tokens>"),
        |n| format!("Minutes used: {n} of 500"),
    ];
    for counter in counters {
        let result = |n| json!({"content": format!("{}\n\n{}", prose(200, n), reminder(&counter(n)))});
        let steps = (100..160).flat_map(|n| claude_step("Bash", &json!({}), result(n), &[]));

        let sent = claude_after(&steps.collect::<Vec<_>>());

        assert!(
            sent.tokens <= 4000 && sent.has(&counter(159)) && !sent.has(&counter(158)),
            "{}",
            sent.tokens
        );
    }
}

#[test]
fn the_summary_that_opencode_opens_with_stays() {
    let summary = [says("user", "What did we do so far?"), says("assistant", procedure())];

    let sent = Fixture::new(&json!({"budget": 3000})).send(&[summary.into(), routine(0..40)].concat());

    assert_eq!(sent.messages[1]["content"], procedure());
}
