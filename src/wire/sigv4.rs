//! AWS Signature Version 4, for a POST to Bedrock.

use std::time::SystemTime;

use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ring::{digest, hmac};
use url::{Position, Url};

use crate::types::Secret;

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const SERVICE: &str = "bedrock";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AwsCredentials {
    pub access_key_id: Secret,
    pub secret_access_key: Secret,
    pub session_token: Option<Secret>,
}

pub struct Signable<'a> {
    pub url: &'a Url,
    pub region: &'a str,
    pub body: &'a [u8],
    pub time: SystemTime,
}

impl AwsCredentials {
    /// The headers to add to the request.
    pub fn sign(&self, request: &Signable<'_>) -> Vec<(&'static str, String)> {
        let time = Timestamp::try_from(request.time).unwrap_or_default();
        let stamp = time.strftime("%Y%m%dT%H%M%SZ").to_string();
        let day = time.strftime("%Y%m%d").to_string();
        let mut headers = vec![
            ("host", request.url[Position::BeforeHost..Position::AfterPort].to_owned()),
            ("x-amz-date", stamp.clone()),
        ];
        let token = self.session_token.iter();
        headers.extend(token.map(|token| ("x-amz-security-token", token.expose().to_owned())));

        let names = headers.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(";");
        let canonical = canonical_request(request, &headers, &names);
        let scope = [&day, request.region, SERVICE, "aws4_request"];
        let credential = scope.join("/");
        let text = format!("{ALGORITHM}\n{stamp}\n{credential}\n{}", sha256(canonical.as_bytes()));
        let secret = format!("AWS4{}", self.secret_access_key.expose()).into_bytes();
        let signature = scope.into_iter().chain([text.as_str()]).fold(secret, |key, text| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
        });

        let authorization = format!(
            "{ALGORITHM} Credential={}/{credential}, SignedHeaders={names}, Signature={}",
            self.access_key_id.expose(),
            hex::encode(signature),
        );
        headers.retain(|(name, _)| *name != "host");
        headers.push(("authorization", authorization));
        headers
    }
}

/// Percent-encodes all but the characters that AWS leaves alone.
pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

fn canonical_request(request: &Signable<'_>, headers: &[(&str, String)], names: &str) -> String {
    // Every service but S3 signs the path encoded a second time.
    let path = request.url.path().split('/').map(escape).collect::<Vec<_>>().join("/");
    let mut query: Vec<_> =
        request.url.query_pairs().map(|(name, value)| (escape(&name), escape(&value))).collect();
    query.sort();
    let query = query.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>();
    let headers: String = headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
    format!("POST\n{path}\n{}\n{headers}\n{names}\n{}", query.join("&"), sha256(request.body))
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, bytes))
}

#[cfg(test)]
mod tests {
    //! The expected signatures were computed by botocore 1.45.8's `SigV4Auth`.

    use std::time::Duration;

    use super::*;

    fn authorization(url: &str, region: &str, token: Option<&str>) -> String {
        let credentials = AwsCredentials {
            access_key_id: Secret::new("EXAMPLEID"),
            secret_access_key: Secret::new("example-secret"),
            session_token: token.map(Secret::new),
        };
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(1_893_456_000);
        let request =
            Signable { url: &url.parse().unwrap(), region, body: br#"{"messages":[]}"#, time };
        credentials.sign(&request).pop().unwrap().1
    }

    #[test]
    fn a_model_id_with_a_colon_is_signed_as_botocore_signs_it() {
        let model = escape("us.anthropic.claude-sonnet-4-5-20250929-v1:0");
        let url = format!(
            "https://bedrock-runtime.us-east-1.amazonaws.com/model/{model}/converse-stream"
        );
        assert_eq!(
            authorization(&url, "us-east-1", None),
            "AWS4-HMAC-SHA256 Credential=EXAMPLEID/20300101/us-east-1/bedrock/aws4_request, \
             SignedHeaders=host;x-amz-date, \
             Signature=2d46d9a6113b7c15d6e45e14d6cea76f676f73ef3481f0d5f6a8ddac9ec40e67"
        );
    }

    #[test]
    fn an_arn_a_port_a_query_and_a_session_token_are_signed_as_botocore_signs_them() {
        let model = escape("arn:aws:bedrock:eu-west-1:123456789012:inference-profile/x");
        let url = format!("http://127.0.0.1:8443/a%20b/model/{model}/converse?b=2&a=x%20y");
        assert_eq!(
            authorization(&url, "eu-west-1", Some("session/token+=")),
            "AWS4-HMAC-SHA256 Credential=EXAMPLEID/20300101/eu-west-1/bedrock/aws4_request, \
             SignedHeaders=host;x-amz-date;x-amz-security-token, \
             Signature=8d8954700216f06f405e8372954f2caabd05e08edce3e19a79fa725210fa2af7"
        );
    }
}
