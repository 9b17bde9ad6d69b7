//! Text from outside the program, made safe for a terminal where it enters.

use std::fmt;
use std::ops::Deref;

use compact_str::CompactString;
use serde::{Deserialize, Deserializer, Serialize};

/// A string that cannot move the cursor, start an escape sequence or reorder its neighbours.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(transparent)]
pub struct Text(CompactString);

impl Text {
    pub fn new(raw: impl AsRef<str>) -> Self {
        let raw = raw.as_ref();
        if raw.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            return Self(raw.into());
        }
        Self(raw.chars().map(defuse).collect())
    }

    pub fn from_bytes(raw: &[u8]) -> Self {
        Self::new(String::from_utf8_lossy(raw))
    }
}

fn defuse(character: char) -> char {
    match character {
        '\t' | '\n' | '\r' | '\u{2028}' | '\u{2029}' => ' ',
        // Direction marks, embeddings, overrides and isolates.
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
            char::REPLACEMENT_CHARACTER
        }
        _ if character.is_control() => char::REPLACEMENT_CHARACTER,
        _ => character,
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}

impl From<&str> for Text {
    fn from(raw: &str) -> Self {
        Self::new(raw)
    }
}

impl From<String> for Text {
    fn from(raw: String) -> Self {
        Self::new(raw)
    }
}

impl From<anyhow::Error> for Text {
    fn from(error: anyhow::Error) -> Self {
        Self::new(format!("{error:#}"))
    }
}

/// Recordings and remote hosts are untrusted, so their text is made safe again.
impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        CompactString::deserialize(deserializer).map(Self::new)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fixtures::seeded;

    #[test]
    fn escapes_are_replaced_and_wide_text_is_kept() {
        assert_eq!(&*Text::new("a\x1b[2J\n訓練\u{9b}\u{202e}"), "a�[2J 訓練��");
    }

    #[test]
    fn json_is_made_safe_too() {
        let text: Text = serde_json::from_str(r#""\u001b]0;x\u0007""#).unwrap();
        assert_eq!(&*text, "�]0;x�");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_bytes_yield_a_control_character(bytes: Vec<u8>) {
            prop_assert!(!Text::from_bytes(&bytes).chars().any(char::is_control));
        }
    }
}
