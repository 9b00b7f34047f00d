//! Keeps text from a scenario or a command as text, wherever it is written.

use std::borrow::Cow;

/// Without escape codes, control characters, and what XML 1.0 forbids. It keeps tabs and line ends.
pub fn plain(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let text = console::strip_ansi_codes(text).replace("\r\n", "\n").replace('\r', "\n");
    text.replace(is_unsafe, "\u{fffd}").into()
}

fn is_unsafe(c: char) -> bool {
    let reorders_text = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    (c.is_control() && c != '\n' && c != '\t') || reorders_text || matches!(c, '\u{fffe}' | '\u{ffff}')
}

/// Plain, and on one line.
pub fn line(text: &str) -> Cow<'_, str> {
    let text = plain(text);
    if text.contains(['\n', '\t']) { text.trim_end().replace(['\n', '\t'], " ").into() } else { text }
}

/// The first line, plain.
pub fn first_line(text: &str) -> Cow<'_, str> {
    line(text.trim_start().lines().next().unwrap_or_default())
}

/// At most `limit` characters, with the middle left out: both ends of a name or a log matter.
pub fn shorten(text: &str, limit: usize) -> Cow<'_, str> {
    if text.chars().nth(limit).is_none() {
        return text.into();
    }
    let kept = limit.saturating_sub(1);
    let head: String = text.chars().take(kept.div_ceil(2)).collect();
    let tail: String = text.chars().skip(text.chars().count() - kept / 2).collect();
    format!("{head}…{tail}").into()
}

/// For a CSV cell, which a spreadsheet must not take for a formula.
pub fn cell(text: &str) -> Cow<'_, str> {
    let text = plain(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}").into() } else { text }
}

/// For the inside of a CDATA section, whose end marker is split across two sections.
pub fn cdata(text: &str) -> String {
    plain(text).replace("]]>", "]]]]><![CDATA[>")
}

/// For an element's content or a double-quoted attribute, in HTML or SVG.
pub fn html(text: &str) -> String {
    plain(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// For a line or a table cell of Markdown.
pub fn markdown(text: &str) -> String {
    let mut escaped = String::new();
    for c in line(text).chars() {
        if c.is_ascii_punctuation() {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped
}

/// One word of a command that the reader can paste into a shell.
pub fn shell_word(text: &str) -> String {
    let text = line(text);
    shlex::try_quote(&text).map_or_else(|_| text.to_string(), Cow::into_owned)
}

/// `1 check`, `2 checks`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `0.42 s`, `12 s`, `3m 05s`, `2h 10m`, `7d 00h`.
pub fn duration(seconds: f64) -> String {
    match seconds.round() as u64 {
        _ if seconds < 0.995 => format!("{seconds:.2} s"),
        _ if seconds < 9.95 => format!("{seconds:.1} s"),
        whole @ ..60 => format!("{whole} s"),
        whole @ ..3600 => format!("{}m {:02}s", whole / 60, whole % 60),
        whole @ ..86_400 => format!("{}h {:02}m", whole / 3600, whole / 60 % 60),
        whole => format!("{}d {:02}h", whole / 86_400, whole / 3600 % 24),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_codes_and_controls_do_not_survive() {
        assert_eq!(plain("\x1b[31mred\x1b[0m\r\na\0b\rc\u{9b}"), "red\na\u{fffd}b\nc\u{fffd}");
        assert_eq!(line("a\tb\nc\n"), "a b c");
    }

    #[test]
    fn formulas_and_markup_become_text() {
        assert_eq!(["=1+1", " @x", "a=b"].map(cell), ["'=1+1", "' @x", "a=b"]);
        assert_eq!(html("<a href=\"x\">&"), "&lt;a href=&quot;x&quot;&gt;&amp;");
        assert_eq!(markdown("a|b\n[c](d)<i>"), r"a\|b \[c\]\(d\)\<i\>");
    }

    #[test]
    fn long_text_keeps_both_ends() {
        assert_eq!([shorten("一二三四五六七", 5), shorten("abcde", 5)], ["一二…六七", "abcde"]);
    }

    #[test]
    fn durations_have_two_parts_at_most() {
        let shown = [0.421, 9.97, 59.6, 7805.0, 604_800.0].map(duration);
        assert_eq!(shown, ["0.42 s", "10 s", "1m 00s", "2h 10m", "7d 00h"]);
    }
}
