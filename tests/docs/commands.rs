//! Commands and flags, as `--help` lists them.

use std::collections::BTreeMap;

use super::manual::{Names, Page, assert_none, find, in_pages, in_sources, pages};
use crate::harness::binary::{self, Exit};

const PROGRAMS: [&str; 2] = ["orkas-gateway", "orkas"];

/// With `--help` last, the words are parsed and nothing is done.
async fn help(program: &'static str, words: &[String]) -> Exit {
    binary::finish(binary::command(program).args(words).arg("--help")).await
}

/// The flags of each command, by its words.
async fn commands(program: &'static str) -> BTreeMap<Vec<String>, Names> {
    let (mut commands, mut pending) = (BTreeMap::new(), vec![Vec::new()]);
    while let Some(words) = pending.pop() {
        let text = help(program, &words).await.printed();
        let listed = text.split("\n\n").find(|section| section.starts_with("Commands:")).unwrap_or_default();
        let below = find(r"(?m)^  ([a-z-]+)", listed).into_iter().filter(|word| word != "help");
        pending.extend(below.map(|word| [words.clone(), vec![word]].concat()));
        commands.insert(words, find(r"(?m)^ +(?:-\w, )?(--[a-z-]+)", &text));
    }
    commands
}

#[tokio::test]
async fn every_command_and_flag_is_documented_and_no_other() {
    let (pages, mut missing, mut known) = (pages(), Vec::new(), Names::new());
    for program in PROGRAMS {
        for (words, flags) in commands(program).await {
            let is_named = |page: &&Page| words.iter().all(|word| page.code_words.contains(word));
            let command_pages: Vec<_> = pages.iter().filter(is_named).collect();
            let command = format!("{program} {}", words.join(" "));
            missing.extend(command_pages.is_empty().then(|| command.clone()));
            let own = flags.iter().filter(|flag| !["--help", "--version"].contains(&flag.as_str()));
            let absent = own.filter(|flag| !command_pages.iter().any(|page| page.code_words.contains(*flag)));
            missing.extend(absent.map(|flag| format!("{command} {flag}")));
            known.extend(flags);
        }
    }
    assert_none("on no page that names the command", missing);

    let benchmarks = in_sources(r"#\[arg\(long.*\n +(\w+):", &["benches/src"]);
    known.extend(benchmarks.iter().map(|field| format!("--{}", field.replace('_', "-"))));
    // One is Cargo's flag, and the other is in an example of a command tool.
    known.extend(["--no-default-features", "--option"].map(String::from));
    assert_none("documented, but no command's flag", in_pages("`(--[a-z][a-z-]+)").difference(&known));
}

#[tokio::test]
async fn every_command_line_in_the_manual_is_accepted() {
    let (mut refused, mut tried) = (Vec::new(), 0);
    for page in pages() {
        let script = page.blocks("sh").into_iter().collect::<String>().replace("\\\n", " ");
        for program in PROGRAMS {
            // It begins a line, or follows a variable, `$(` or `--`, and ends at a comment or an operator.
            let line =
                format!(r#"(?m)(?:^|=\S+ |\$\(|-- |&& |\| ){program} ((?:"[^"]*"|'[^']*'|[^\n#|&<>)])*)"#);
            for words in find(&line, &script) {
                let exit = help(program, &shlex::split(&words).unwrap()).await;
                refused.extend((!exit.success).then(|| format!("{}: {words}: {}", page.name, exit.stderr)));
                tried += 1;
            }
        }
    }
    assert!(tried > 0, "the search of the pages found nothing");
    assert_none("refused", refused);
}
