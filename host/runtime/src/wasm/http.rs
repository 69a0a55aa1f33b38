//! `wasi:http`: outgoing requests, by the host's own client.

use std::future;
use std::sync::Arc;

use http::{Request, Response};
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpHooks};

use crate::net::Client;
use crate::task::Task;

pub(super) struct Http {
    task: Arc<Task>,
    /// Made for the first request, since most tasks send none.
    client: Option<Arc<Client>>,
}

impl Http {
    pub(super) fn new(task: &Arc<Task>) -> Self {
        Self { task: task.clone(), client: None }
    }
}

type Connection = Box<dyn Future<Output = Result<(), Error>> + Send>;

impl WasiHttpHooks for Http {
    fn send_request(
        &mut self,
        request: Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Connection,
    ) -> Box<dyn Future<Output = Result<(Response<WasiBody>, Connection), Error>> + Send> {
        let client = self.client.get_or_insert_with(|| Client::new(&self.task).into()).clone();
        Box::new(async move {
            let response = client.send(request, options.unwrap_or_default()).await?;
            Ok((response, Box::new(future::ready(Ok(()))) as Connection))
        })
    }

    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        crate::streams::CHUNK
    }
}
