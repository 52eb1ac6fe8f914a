//! `MINER_API_INFO`.

use std::fmt;
use std::str::FromStr;

use reqwest::Url;

use crate::Error;

/// A miner's admin token and address, as in `TOKEN:/ip4/127.0.0.1/tcp/2345/http`. The address may also be a URL.
#[derive(Clone)]
pub struct ApiInfo {
    pub(super) token: String,
    /// Where the miner serves JSON-RPC.
    pub(super) url: Url,
}

/// Leaves out the token.
impl fmt::Debug for ApiInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ApiInfo").field("url", &self.url.as_str()).finish_non_exhaustive()
    }
}

/// It also reads the whole line that `lotus-miner auth api-info` prints. No error quotes the text.
impl FromStr for ApiInfo {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim().trim_start_matches("MINER_API_INFO=").trim_matches(['"', '\'']);
        let (token, address) = match text.split_once(':') {
            _ if text.is_empty() => return Err(Error::ApiInfo("is not set")),
            Some((token, address)) if is_token(token) && !address.starts_with("//") => {
                (token, address)
            }
            _ => return Err(Error::ApiInfo("does not start with a token and a colon")),
        };
        let url = rpc_url(address.trim_end_matches('/'));
        let url = url.ok_or(Error::ApiInfo("does not end in one address"))?;
        Ok(Self { token: token.into(), url })
    }
}

/// Whether this could be a JSON Web Token.
fn is_token(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.=".contains(c))
}

/// Lotus serves HTTP wherever it serves WebSockets.
fn rpc_url(address: &str) -> Option<Url> {
    let (layers, place) = match Vec::from_iter(address.split('/'))[..] {
        ["", "ip6", host, "tcp", port, ref layers @ ..] => {
            (layers.to_vec(), format!("[{host}]:{port}"))
        }
        ["", "ip4" | "dns" | "dns4" | "dns6", host, "tcp", port, ref layers @ ..] => {
            (layers.to_vec(), format!("{host}:{port}"))
        }
        _ => address.split_once("://").map(|(scheme, rest)| (vec![scheme], rest.into()))?,
    };
    let scheme = match layers[..] {
        [] | ["http" | "ws"] => "http",
        ["https" | "wss"] | ["tls", "http" | "ws"] => "https",
        _ => return None,
    };
    let url = format!("{scheme}://{}/rpc/v0", place.trim_end_matches("/rpc/v0"));
    Url::parse(&url).ok().filter(|_| !place.contains([',', '@', ' ']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_read_as_lotus_prints_it_and_as_people_save_it() {
        for (text, url) in [
            ("e.y.J:/ip4/10.0.0.1/tcp/2345/http", "http://10.0.0.1:2345/rpc/v0"),
            ("MINER_API_INFO=e.y.J:/ip4/10.0.0.1/tcp/2345/http\r\n", "http://10.0.0.1:2345/rpc/v0"),
            (" \"e.y.J:/ip4/10.0.0.1/tcp/2345\" ", "http://10.0.0.1:2345/rpc/v0"),
            ("e.y.J:/ip6/::1/tcp/2345/ws/", "http://[::1]:2345/rpc/v0"),
            ("e.y.J:/dns/miner.example/tcp/8443/wss", "https://miner.example:8443/rpc/v0"),
            ("e.y.J:ws://miner.example:2345", "http://miner.example:2345/rpc/v0"),
            ("e.y.J:https://miner.example/a/rpc/v0", "https://miner.example/a/rpc/v0"),
        ] {
            let info: ApiInfo = text.parse().unwrap();
            assert_eq!((info.token.as_str(), info.url.as_str()), ("e.y.J", url), "{text}");
            assert!(!format!("{info:?}").contains("e.y.J"));
        }
    }

    #[test]
    fn an_error_names_the_cause_and_never_the_token() {
        for (text, cause) in [
            (" ", "is not set"),
            ("e.y.J", "does not start with a token"),
            ("/ip6/::1/tcp/2345/http", "does not start with a token"),
            ("ws://10.0.0.1:2345", "does not start with a token"),
            ("FULLNODE API=e.y.J:/ip4/10.0.0.1/tcp/2345/http", "does not start with a token"),
            ("e.y.J:10.0.0.1", "does not end in one address"),
            ("e.y.J:/ip4/10.0.0.1/tcp/99999/http", "does not end in one address"),
            ("e.y.J:/ip4/10.0.0.1/tcp/1/http,e.y.J:/ip4/10.0.0.2/tcp/1/http", "one address"),
            ("e.y.J:ws://10.0.0.1:1/a,e.y.J:ws://10.0.0.2:1", "one address"),
        ] {
            let error = text.parse::<ApiInfo>().unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains("e.y.J"), "{text}: {error}");
        }
    }
}
