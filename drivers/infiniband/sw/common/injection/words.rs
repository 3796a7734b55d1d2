// SPDX-License-Identifier: GPL-2.0

//! Splitting a rule into words.

use crate::units;

fn is_separator(c: char) -> bool {
    c.is_whitespace() || c == ',' || c == '='
}

/// Where the word that begins `text` ends.
///
/// A comma between digits stays in its word, which is then refused as a whole. As a separator it
/// would turn `after=1,5s` into two values.
fn end_of_word(text: &str) -> usize {
    let mut characters = text.char_indices().peekable();
    let mut follows_digit = false;
    while let Some((index, c)) = characters.next() {
        let precedes_digit = matches!(characters.peek(), Some((_, '0'..='9')));
        let is_within_number = c == ',' && follows_digit && precedes_digit;
        if is_separator(c) && !is_within_number {
            return index;
        }
        follows_digit = c.is_ascii_digit();
    }
    text.len()
}

/// The words of a line, among which `=` and `,` count as spaces.
#[derive(Clone, Copy)]
pub(super) struct Words<'a> {
    rest: &'a str,
}

impl<'a> Words<'a> {
    pub(super) fn new(line: &'a str) -> Self {
        Self { rest: line }
    }

    pub(super) fn next(&mut self) -> Option<&'a str> {
        let text = self.rest.trim_start_matches(is_separator);
        if text.is_empty() {
            return None;
        }
        let (word, rest) = text.split_at_checked(end_of_word(text))?;
        self.rest = rest;
        Some(word)
    }

    /// The next word. If it is a number, this includes a unit that follows it after a space.
    pub(super) fn next_with_unit(&mut self) -> Option<&'a str> {
        let start = self.rest.trim_start_matches(is_separator);
        let word = self.next()?;
        let is_number = word.chars().all(|c| matches!(c, '0'..='9' | '.' | ','));
        let mut ahead = *self;
        if is_number && ahead.next().is_some_and(units::is_unit) {
            *self = ahead;
        }
        start.strip_suffix(self.rest)
    }

    /// Whether an `=` follows the last word, which marks that word as a key.
    pub(super) fn is_at_equals_sign(&self) -> bool {
        self.rest.trim_start().starts_with('=')
    }
}
