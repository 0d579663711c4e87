//! A sample agent that is being served: what it received, and the methods that change what it does.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::SystemTime;

use axum::response::Response;
use http::Request as HttpRequest;
use hyper::body::Incoming;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::TcpSocket;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::backend::AgentState;
use super::{Agent, Received, card};
use crate::a2a::{Message, Operation, Request, Task};
use crate::access::Peer;
use crate::server::{Bindings, Listener, Service};

/// A started [`Agent`]. It stops when dropped.
pub struct Running {
    agent_state: Arc<AgentState>,
    addr: SocketAddr,
    url: String,
    port: Mutex<Port>,
}

enum Port {
    Served(AbortOnDropHandle<()>),
    /// Bound but not listening: it refuses connections, and no other program is given it.
    Reserved {
        _socket: TcpSocket,
    },
    Free,
}

impl Running {
    pub(super) async fn start(agent: Agent, addr: SocketAddr) -> io::Result<Self> {
        let listener = Listener::bind(addr, agent.tls.clone()).await?;
        let addr = listener.local_addr();
        let url = format!("{}://{addr}", if agent.tls.is_some() { "https" } else { "http" });
        let agent_state = Arc::new(AgentState {
            card: Mutex::new((card::describe(&agent, &url), SystemTime::now())),
            agent,
            received: Mutex::default(),
            tasks: Mutex::default(),
            index: Mutex::default(),
            released: Default::default(),
        });
        Ok(Self { port: Mutex::new(serve(listener, &agent_state)), agent_state, addr, url })
    }

    /// The name that it was given.
    pub fn name(&self) -> &str {
        &self.agent_state.agent.name
    }

    /// The address that it listens on.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// Its base URL, with no slash at the end.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The card that it serves.
    pub fn card(&self) -> Value {
        self.agent_state.card.lock().0.clone()
    }

    /// Changes the card that it serves.
    pub fn edit_card(&self, edit: impl FnOnce(&mut Value)) {
        let (card, modified) = &mut *self.agent_state.card.lock();
        edit(card);
        *modified = SystemTime::now();
    }

    /// The operations that authenticated callers asked for, oldest first, refused ones included.
    pub fn received(&self) -> Vec<Received> {
        self.agent_state.received.lock().iter().cloned().collect()
    }

    /// How often `operation` was asked for.
    pub fn count(&self, operation: Operation) -> usize {
        self.agent_state.received.lock().iter().filter(|call| call.request.operation() == operation).count()
    }

    /// The messages that it was sent, as they came, streaming or not.
    pub fn messages(&self) -> Vec<Message> {
        let message = |call: &Received| match &call.request {
            Request::Send(send) | Request::SendStreaming(send) => Some(send.message.clone()),
            _ => None,
        };
        self.agent_state.received.lock().iter().filter_map(message).collect()
    }

    /// Its tasks as they stand, oldest first.
    pub fn tasks(&self) -> Vec<Task> {
        self.agent_state.snapshots()
    }

    /// How many streams are open to it.
    pub fn open_streams(&self) -> usize {
        self.agent_state.sample_tasks().iter().map(|sample_task| sample_task.lock().open_streams()).sum()
    }

    /// Lets every script go on that waits in [`Job::hold`](super::Job::hold), now or later.
    pub fn release(&self) {
        self.agent_state.released.send_replace(true);
    }

    /// Undoes [`Running::release`] for the scripts that have not gone on yet.
    pub fn hold(&self) {
        self.agent_state.released.send_replace(false);
    }

    /// Ends every open stream with no last event. The tasks live on.
    pub fn break_streams(&self) {
        self.agent_state.sample_tasks().iter().for_each(|sample_task| sample_task.lock().break_streams());
    }

    /// Loses every task, as an agent with no store does when it restarts.
    pub fn forget(&self) {
        let mut tasks = self.agent_state.tasks.lock();
        *self.agent_state.index.lock() = Default::default();
        tasks.drain(..).for_each(|(_, sample_task)| sample_task.lock().abandon());
    }

    /// Cuts every connection and refuses new ones. Its tasks work on.
    pub async fn stop(&self) -> io::Result<()> {
        self.free_port().await;
        let socket = if self.addr.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(self.addr)?;
        *self.port.lock() = Port::Reserved { _socket: socket };
        Ok(())
    }

    /// Cuts every connection, and listens again on the same port.
    pub async fn restart(&self) -> io::Result<()> {
        self.free_port().await;
        let listener = Listener::bind(self.addr, self.agent_state.agent.tls.clone()).await?;
        *self.port.lock() = serve(listener, &self.agent_state);
        Ok(())
    }

    async fn free_port(&self) {
        let port = std::mem::replace(&mut *self.port.lock(), Port::Free);
        if let Port::Served(server) = port {
            server.abort();
            // The only possible result is that it was aborted.
            let _ = server.await;
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.forget();
    }
}

fn serve(listener: Listener, agent_state: &Arc<AgentState>) -> Port {
    let server = listener.serve(Intercepted(Bindings(agent_state.clone())), CancellationToken::new());
    Port::Served(AbortOnDropHandle::new(tokio::spawn(server)))
}

/// The bindings, behind the agent's HTTP interceptors.
#[derive(Clone)]
struct Intercepted(Bindings<AgentState>);

impl Service for Intercepted {
    async fn respond(self, peer: Peer, request: HttpRequest<Incoming>) -> Response {
        let Self(bindings) = self;
        let (head, body) = request.into_parts();
        match bindings.0.agent.http_interceptors.iter().find_map(|intercept| intercept(&head)) {
            Some(response) => response,
            None => bindings.respond(peer, HttpRequest::from_parts(head, body)).await,
        }
    }
}
