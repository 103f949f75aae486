//! Extracts the facts that speakers state about themselves, in English or Chinese. A wrong fact would supersede a right
//! one, so a doubtful sentence yields none.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::pattern;

#[derive(Debug, PartialEq)]
pub struct StatedFact {
    pub text: String,
    /// A speaker has one current fact for each topic, such as `home`.
    pub topic: String,
    /// It says only that this other fact has stopped being true.
    pub denies: Option<String>,
}

/// In a template, `$who` is the speaker, and `$x` and `$of` are the pattern's captures.
struct Rule {
    regex: Regex,
    topic: &'static str,
    text: &'static str,
    denies: &'static str,
}

const MAX_VALUE_BYTES: usize = 120;
const I: &str = r"\b(?:I|we)(?:'ve| have| had|'m| am|'re| are)?(?: (?:just|now|also|still|really|recently|finally|actually|currently|absolutely))*";
const NO_LONGER: &str = r"(?:no longer|don't|do not)";
/// Attributes that have one value for each person.
const ATTRIBUTE: &str = r"(?:favou?rite|preferred) \w+(?: \w+)??|(?:[\w'-]+ ){0,2}(?:name|birthday|age|address|e-?mail|number|code|id|time ?zone|username|language|size|title|role|manager|boss|doctor|budget|deadline|blood type|pronouns)";

static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    let (home, employer) = ("$who lives in $x", "$who works at $x");
    let table = [
        (r"{I} (?:live|living|based|reside) in {X}", "home", home, ""),
        (
            r"{I} (?:moved|relocated)(?: back)?(?: from [^,.]+?)? to (?-i:(?<x>(?:the )?\p{Lu}.*))",
            "home",
            home,
            "",
        ),
        (r"{I} {NO} live in {X}", "home", "$who no longer lives in $x", home),
        (
            r"{I} (?:work|working|started working|started (?:a new job|work)) (?:at|for) (?-i:(?<x>\p{Lu}.*))",
            "employer",
            employer,
            "",
        ),
        (r"{I} {NO} work (?:at|for) {X}", "employer", "$who no longer works at $x", employer),
        (r"{I} (?:work|working)(?: (?:at|for) [^,.]+?)? as {X}", "job", "$who works as $x", ""),
        (r"^(?:please )?call me (?-i:(?<x>\p{Lu}.*))", "name", "$who's name is $x", ""),
        (
            r"\bmy (?:new |current )?(?<of>{ATTRIBUTE}) (?:is now|is|has changed to|changed to) {X}",
            "$of",
            "$who's $of is $x",
            "",
        ),
        (r"{I} (?<x>\d{1,3}) years old", "age", "$who's age is $x", ""),
        (r"{I} (?:a )?(?<x>vegetarian|vegan|pescatarian)\b", "diet", "$who is $x", ""),
        (
            r"{I} (?:no longer|not) (?:a )?(?<x>vegetarian|vegan|pescatarian)\b",
            "diet",
            "$who is not $x",
            "$who is $x",
        ),
        (r"{I} allergic to {X}", "allergy to $x", "$who is allergic to $x", ""),
        (r"{I} (?:no longer|not) allergic to {X}", "allergy to $x", "$who is not allergic to $x", ""),
        (r"{I} (?:like|love|enjoy) {X}", "liking for $x", "$who likes $x", ""),
        (
            r"{I} (?:hate|dislike|can't stand|{NO} (?:like|love|enjoy)) {X}",
            "liking for $x",
            "$who does not like $x",
            "",
        ),
        (r"{I} prefer {X}", "preference for $x", "$who prefers $x", ""),
        (r"{I} (?:own|adopted) {X}", "having $x", "$who has $x", ""),
        (r"{I} speak (?-i:(?<x>\p{Lu}.*))", "speaking $x", "$who speaks $x", ""),
        (r"^(?:please )?(?:remember|note) that {X}", "note that $x", "$who noted that $x", ""),
        (r"我们?(?:现在|目前|已经|最近|刚刚?)?(?:住在|搬到了?|搬去了){X}", "home", "$who住在$x", ""),
        (r"我们?(?:现在|已经)?不再?住在{X}", "home", "$who不再住在$x", "$who住在$x"),
        (r"我(?:现在|目前)?在(?<x>[^，,]+?)(?:工作|上班)", "employer", "$who在$x工作", ""),
        (r"(?:^|，)我(?:叫|的名字是){X}", "name", "$who的名字是$x", ""),
        (
            r"我的新?(?<of>\w{0,6}(?:生日|地址|邮箱|电话|号码|手机号))(?:是|改成了?){X}",
            "$of",
            "$who的$of是$x",
            "",
        ),
        (r"我对(?<x>[^，,不]+?)过敏", "allergy to $x", "$who对$x过敏", ""),
        (r"我对(?<x>[^，,]+?)不再?过敏", "allergy to $x", "$who对$x不过敏", ""),
        (r"我(?:很|最|也|非常)?喜欢{X}", "liking for $x", "$who喜欢$x", ""),
        (r"我(?:现在|已经)?(?:不再?喜欢|讨厌){X}", "liking for $x", "$who不喜欢$x", ""),
    ];
    let parts = [("{I}", I), ("{NO}", NO_LONGER), ("{ATTRIBUTE}", ATTRIBUTE), ("{X}", "(?<x>.+)")];
    let rule = |(regex, topic, text, denies): (&str, _, _, _)| {
        let regex = parts.iter().fold(regex.to_owned(), |regex, (name, part)| regex.replace(name, part));
        Rule { regex: pattern(&regex), topic, text, denies }
    };
    table.into_iter().map(rule).collect()
});

/// Matches the point where a value ends and the sentence goes on.
static VALUE_END: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r#"[.!]+(?:\s|$)|,\s|[;(\[。！，；—–]|\s-\s|了(?:$|[。！，])|"#,
        r"\s(?:(?:and|so) (?:I|my|we|it|now|work|have|love)|but|because|since|when|where|which|while|with|as an?|",
        r"any ?more|now|these days|too|so much|a lot|very much|for (?:work|a|the)|recently|yesterday|today|",
        r"(?:last|this) (?:week|month|year|spring|summer|autumn|fall|winter)|\w+ \w+ ago|(?:in|on) (?:\d|",
        r"(?:January|February|March|April|May|June|July|August|September|October|November|December)))\b",
    ))
});

/// Matches a value, such as a pronoun, that means nothing outside its sentence.
static PRONOUN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(?:(?:it|its|that|this|these|those|them|him|her|you|your|how|what|when|the way|to|not|here|there|is|are|was|were)\b|[这那你它他她])",
    )
});

/// Matches a move that was long ago, and so may not describe the present.
static DISTANT_PAST: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"\b(?:moved|relocated)\b.*\b(?:years ago|in (?:19|20)\d\d|as a (?:kid|child)|when I was)\b")
});

pub fn extract_facts(sentence: &str, who: &str) -> Vec<StatedFact> {
    if DISTANT_PAST.is_match(sentence) {
        return Vec::new();
    }
    let read = |rule: &Rule, found: Captures<'_>| {
        let value = value(found.name("x")?.as_str())?;
        let of = found.name("of").map_or(String::new(), |of| of.as_str().to_lowercase());
        let of = of.replace("favourite", "favorite");
        let fill = |template: &str| (!template.is_empty()).then(|| fill(template, who, &of, value));
        Some(StatedFact { text: fill(rule.text)?, topic: fill(rule.topic)?, denies: fill(rule.denies) })
    };
    RULES.iter().filter_map(|rule| read(rule, rule.regex.captures(sentence)?)).collect()
}

fn value(rest: &str) -> Option<&str> {
    let value = rest[..VALUE_END.find(rest).map_or(rest.len(), |end| end.start())].trim();
    let is_valid = value.contains(char::is_alphanumeric) && value.len() <= MAX_VALUE_BYTES;
    (is_valid && !PRONOUN.is_match(value)).then_some(value)
}

/// In one pass, so that a `$` in what was said stays as it is.
fn fill(template: &str, who: &str, of: &str, value: &str) -> String {
    let filled = |piece: &str| {
        let mut names = [("who", who), ("of", of), ("x", value)].into_iter();
        let known = names.find_map(|(name, text)| Some(format!("{text}{}", piece.strip_prefix(name)?)));
        known.unwrap_or_else(|| piece.to_owned())
    };
    template.split('$').map(filled).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(sentence: &str) -> Vec<String> {
        extract_facts(sentence, "Ann").into_iter().map(|fact| fact.text).collect()
    }

    #[test]
    fn what_a_speaker_says_of_themselves_becomes_a_fact() {
        for (sentence, facts) in [
            ("I live in Paris.", &["Ann lives in Paris"][..]),
            ("We've just moved from Paris to New York last week!", &["Ann lives in New York"]),
            ("I don't live in Paris anymore", &["Ann no longer lives in Paris"]),
            ("I work at Acme as a welder.", &["Ann works at Acme", "Ann works as a welder"]),
            ("My email is ann@example.com.", &["Ann's email is ann@example.com"]),
            ("My new budget is $x, sadly", &["Ann's budget is $x"]),
            ("My favourite colour is green", &["Ann's favorite colour is green"]),
            ("I'm allergic to nuts and I love hiking", &["Ann is allergic to nuts", "Ann likes hiking"]),
            ("我对花生过敏，点餐的时候请注意", &["Ann对花生过敏"]),
            ("我搬到上海了。", &["Ann住在上海"]),
        ] {
            assert_eq!(texts(sentence), facts, "{sentence}");
        }
    }

    #[test]
    fn a_sentence_in_doubt_gives_no_fact() {
        for sentence in [
            "I moved to the next page.",
            "I moved to Paris in 2010.",
            "I used to live in Rome.",
            "I love it!",
            "Everyone I love was there.",
            "My life is busy.",
            "I work for hours.",
            "My sister lives in Oslo.",
        ] {
            assert_eq!(texts(sentence), [""; 0], "{sentence}");
        }
    }
}
