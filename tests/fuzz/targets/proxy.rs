//! What the proxy passes on is one request, for the host that the gate was asked about.
#![no_main]

#[path = "../../../host/runtime/src/process/proxy/request.rs"]
mod request;

use bghost_policy as policy;

use crate::request::Request;

libfuzzer_sys::fuzz_target!(|head: &[u8]| {
    let Ok(request) = Request::parse(head) else { return };
    // It goes into a line of a request to the machine's proxy.
    assert!(!request.endpoint.to_string().contains(|c: char| c.is_control() || c == ' '));
    if request.is_tunnel {
        return;
    }
    for credentials in [None, Some("")] {
        let (forwarded, mut headers) =
            (request.forwarded(credentials), [httparse::EMPTY_HEADER; 130]);
        let mut read = httparse::Request::new(&mut headers);
        assert_eq!(read.parse(&forwarded), Ok(httparse::Status::Complete(forwarded.len())));
        assert_eq!(
            read.headers.iter().filter(|it| it.name.eq_ignore_ascii_case("host")).count(),
            1
        );
        match Request::parse(&forwarded) {
            Ok(again) => {
                assert_eq!(again.endpoint, request.endpoint);
                assert_eq!(again.body_length(), request.body_length());
            }
            Err(_) => assert!(credentials.is_none() || read.headers.len() > 128),
        }
    }
});
