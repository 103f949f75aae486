//! Embeds the files of `orchestrator/console` unchanged.

/// The page loads only these files and calls only this daemon, and the browser refuses to parse text as markup.
pub const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! embedded {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../../console/", $name)))),*] };
}

const FILES: &[(&str, &str)] = embedded! {
    "icon.svg" "index.html" "main.js"
    "gateway/charts.js" "gateway/page.js" "gateway/panels.js"
    "inbox/answer.js" "inbox/ask.js" "inbox/cards.js" "inbox/draft.js" "inbox/origin.js" "inbox/page.js"
    "inbox/proposal.js" "inbox/read.js"
    "kit/api.js" "kit/dialog.js" "kit/dom.js" "kit/format.js" "kit/json.js" "kit/live.js"
    "kit/moves.js" "kit/parts.js"
    "memory/documents.js" "memory/forget.js" "memory/forget-scope.js" "memory/item.js" "memory/page.js" "memory/row.js"
    "run/conversation.js" "run/details.js" "run/follow.js" "run/graph.js" "run/heading.js" "run/layout.js"
    "run/page.js" "run/slots.js" "run/time-scale.js" "run/timeline.js" "run/viewport.js"
    "runs/input.js" "runs/page.js" "runs/start.js"
    "shell/header.js" "shell/keys.js" "shell/sign-in.js" "shell/theme.js"
    "styles/base.css" "styles/pages.css" "styles/parts.css" "styles/run.css" "styles/shell.css"
};

/// Returns a file's media type and text.
pub fn find(name: &str) -> Option<(&'static str, &'static str)> {
    let (_, text) = FILES.iter().find(|(known, _)| *known == name)?;
    let media_type = match name.rsplit_once('.')?.1 {
        "js" => "text/javascript; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    Some((media_type, text))
}
