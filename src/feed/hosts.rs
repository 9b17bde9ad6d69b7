//! Host lists as users type them: `a,b`, `node[01-32]`, or a file of those.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use crate::files;
use crate::model::Text;

const MOST_HOSTS: usize = 1024;

/// A name that can be neither an option of `ssh` nor shell code in its `ProxyCommand`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostName(String);

impl HostName {
    fn new(name: String) -> Result<Self> {
        let harmless = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-@:".contains(c));
        let no_option = name.split('@').all(|part| !part.is_empty() && !part.starts_with('-'));
        ensure!(
            harmless && no_option && name.len() <= 255,
            "`{}` is not a host name",
            Text::new(&name)
        );
        Ok(Self(name))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// The hosts of `--host` lists and of a hosts file, in order and without repeats.
pub fn gather(lists: &[String], file: Option<&Path>) -> Result<Vec<HostName>> {
    let mut hosts = Vec::new();
    for list in lists {
        add(list, &mut hosts)?;
    }
    if let Some(path) = file {
        for (number, line) in
            (1..).zip(files::read_typed(path)?.replace("\r\n", "\n").split(['\n', '\r']))
        {
            let list = line.split('#').next().unwrap_or_default();
            add(list, &mut hosts).with_context(|| format!("{}, line {number}", path.display()))?;
        }
    }
    ensure!(!hosts.is_empty() || lists.is_empty() && file.is_none(), "no host was named");
    Ok(hosts.into_iter().unique().collect())
}

fn add(list: &str, hosts: &mut Vec<HostName>) -> Result<()> {
    let mut in_brackets = false;
    let separates = |c: char| {
        in_brackets = c == '[' || in_brackets && c != ']';
        !in_brackets && (c == ',' || c.is_whitespace())
    };
    // MPI's host files add settings such as `slots=8`.
    let patterns = list.split(separates).filter(|word| {
        !word.is_empty() && !word.starts_with("slots=") && !word.starts_with("max_slots=")
    });
    for pattern in patterns {
        ensure!(pattern.len() <= 1024, "a host pattern is longer than 1024 bytes");
        expand(String::new(), pattern, hosts)?;
    }
    Ok(())
}

fn expand(done: String, pattern: &str, hosts: &mut Vec<HostName>) -> Result<()> {
    let Some((prefix, rest)) = pattern.split_once('[') else {
        ensure!(hosts.len() < MOST_HOSTS, "more hosts than the limit of {MOST_HOSTS}");
        hosts.push(HostName::new(done + pattern)?);
        return Ok(());
    };
    let (ranges, suffix) =
        rest.split_once(']').with_context(|| format!("`{}` lacks a `]`", Text::new(pattern)))?;
    for range in ranges.split(',').map(str::trim) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let numbers = match (first.parse::<u32>(), last.parse()) {
            (Ok(first), Ok(last)) if first <= last => first..=last,
            _ => bail!("`{}` is not a rising range such as 01-32", Text::new(range)),
        };
        for number in numbers {
            expand(format!("{done}{prefix}{number:0width$}", width = first.len()), suffix, hosts)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fixtures::seeded;

    fn names(list: &str) -> Result<String> {
        Ok(gather(&[list.into()], None)?.iter().join(" "))
    }

    #[test]
    fn ranges_keep_their_padding_and_multiply() {
        assert_eq!(names("ml@a, n[08-10,12] a").unwrap(), "ml@a n08 n09 n10 n12 a");
        assert_eq!(names("r[1-2]n[1-2] slots=8").unwrap(), "r1n1 r1n2 r2n1 r2n2");
    }

    #[test]
    fn bad_lists_name_their_fault() {
        for (list, cause) in [
            ("-oProxyCommand=x", "not a host"),
            ("a;b", "not a host"),
            ("n[3-1]", "rising"),
            ("n[1", "lacks"),
            ("n[0-4000000000]", "limit"),
            (",", "no host"),
        ] {
            assert!(names(list).unwrap_err().to_string().contains(cause), "{list}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_accepted_name_is_an_option_or_shell_code(list in "([a-c0-2,@ \\[\\]$`;'-]|\\PC){0,14}") {
            for host in gather(&[list], None).unwrap_or_default() {
                prop_assert!(!host.as_str().starts_with('-'));
                prop_assert!(!host.as_str().contains(|c: char| !c.is_ascii() || " $`;'[]".contains(c)));
            }
        }
    }
}
