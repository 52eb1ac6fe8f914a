use std::fmt;
use std::path::PathBuf;

/// Where a daemon listens. Its text form is `host:port` or `unix:///path`; `http://host:port` is read too.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Address {
    /// `host:port`.
    Tcp(String),
    /// A Unix socket.
    Unix(PathBuf),
}

/// `127.0.0.1:9820`.
impl Default for Address {
    fn default() -> Self {
        Self::Tcp("127.0.0.1:9820".into())
    }
}

impl Address {
    pub(super) fn read(text: &str) -> Option<Self> {
        if let Some(path) = text.strip_prefix("unix://").filter(|path| path.starts_with('/')) {
            return Some(Self::Unix(path.into()));
        }
        let authority =
            text.strip_prefix("http://").map_or(text, |rest| rest.trim_end_matches('/'));
        match authority.rsplit_once(':') {
            Some((host, port))
                if !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok() =>
            {
                Some(Self::Tcp(authority.into()))
            }
            _ => None,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(authority) => f.write_str(authority),
            Self::Unix(path) => write!(f, "unix://{}", path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;

    #[test]
    fn both_forms_parse_and_others_are_refused() {
        for text in ["127.0.0.1:9820", "[::1]:1", "prover.lan:0", "unix:///run/curio/cuzk.sock"] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
        assert_eq!("http://127.0.0.1:9820/".parse::<Address>().unwrap(), Address::default());
        for text in [
            "",
            "9820",
            ":9820",
            "host",
            "host:70000",
            "unix://relative",
            "/run/cuzk.sock",
            "https://host:1",
        ] {
            assert!(matches!(text.parse::<Address>(), Err(Error::Address(_))), "{text}");
        }
    }
}
