//! `wasi:http`: outgoing requests, by the host's own client.

use std::future;
use std::sync::Arc;

use http::{Request, Response};
use wasmtime::StoreContextMut;
use wasmtime::component::{Linker, Resource};
use wasmtime_wasi_http::p2::bindings::http::outgoing_handler::Host;
use wasmtime_wasi_http::p2::bindings::http::types::{HostOutgoingRequest, Method, OutgoingRequest};
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpHooks, WasiHttpView};

use super::Guest;
use super::link::WASI;
use crate::net::Client;
use crate::task::Task;

/// The longest method or authority. wasmtime would keep one of any length.
const MAX_PART: usize = 1024;

pub(super) fn add_to_linker(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    type Setting<T> = (Resource<OutgoingRequest>, T);
    wasmtime_wasi_http::p2::add_only_http_to_linker_async(linker)?;
    let mut types = linker.allow_shadowing(true).instance(&format!("wasi:http/types@{WASI}"))?;
    types.func_wrap(
        "[method]outgoing-request.set-method",
        |mut store: StoreContextMut<'_, Guest>, (request, method): Setting<Method>| match method {
            Method::Other(name) if name.len() > MAX_PART => Ok((Err(()),)),
            method => Ok((store.data_mut().http().set_method(request, method)?,)),
        },
    )?;
    types.func_wrap(
        "[method]outgoing-request.set-authority",
        |mut store: StoreContextMut<'_, Guest>, (request, text): Setting<Option<String>>| match text
        {
            Some(text) if text.len() > MAX_PART => Ok((Err(()),)),
            text => Ok((store.data_mut().http().set_authority(request, text)?,)),
        },
    )?;
    linker.instance(&format!("wasi:http/outgoing-handler@{WASI}"))?.func_wrap(
        "handle",
        |mut store: StoreContextMut<'_, Guest>,
         (request, options): Setting<Option<Resource<RequestOptions>>>| {
            let (mut http, lent) = (store.data_mut().http(), options.as_ref().map(Resource::rep));
            let answer = http.handle(request, lent.map(Resource::new_borrow));
            // wasmtime leaves them in the table, which would fill after as many requests as it has handles.
            options.map(|options| http.table.delete(options)).transpose()?;
            Ok((match answer {
                Ok(answer) => Ok(answer),
                Err(error) => Err(error.downcast()?),
            },))
        },
    )?;
    linker.allow_shadowing(false);
    Ok(())
}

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
