//! What is wrong with a config, and where.

use std::fmt;
use std::path::PathBuf;

/// Why a config was refused. It prints as one `file:line: key: cause` for each problem.
#[derive(Debug)]
pub struct ConfigError {
    /// The config file.
    pub file: PathBuf,
    /// What is wrong with it, in file order.
    pub problems: Vec<Problem>,
    /// The files that it names, as far as it was read. A change to one may mend it.
    pub files: Vec<PathBuf>,
}

/// One thing that is wrong with a config.
#[derive(Debug)]
pub struct Problem {
    /// Its line, counted from 1.
    pub line: Option<usize>,
    /// The key at fault and the cause. Never a secret.
    pub message: String,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, problem) in self.problems.iter().enumerate() {
            write!(f, "{}{}", if index == 0 { "" } else { "\n" }, self.file.display())?;
            if let Some(line) = problem.line {
                write!(f, ":{line}")?;
            }
            write!(f, ": {}", problem.message)?;
        }
        Ok(())
    }
}

impl std::error::Error for ConfigError {}
