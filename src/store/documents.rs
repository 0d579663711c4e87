//! Small named values that replicas share.

use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;

use super::backend::Durability;
use super::sql::{Row, sql};
use super::{Document, Result, Store, StoreError, Wake, bounded};
use crate::a2a::Json;

/// How often an update may lose to other writers before it gives up.
const UPDATE_ATTEMPTS: usize = 16;

/// Hints from other replicas that documents of one kind have changed. Hints can be lost.
pub struct DocumentHints {
    kind: &'static str,
    wakes: Receiver<Wake>,
}

impl DocumentHints {
    /// Waits until the documents are worth reading again. Safe to cancel.
    pub async fn next(&mut self) {
        loop {
            match self.wakes.recv().await {
                Ok(Wake::Documents(kind)) if kind == self.kind => return,
                Ok(_) => {}
                Err(RecvError::Lagged(_)) => return,
                Err(RecvError::Closed) => std::future::pending().await,
            }
        }
    }

    /// Forgets the hints so far, before a reading that covers them all.
    pub fn clear(&mut self) {
        self.wakes = self.wakes.resubscribe();
    }
}

impl Store {
    /// Hints about a kind of document, from now on.
    pub fn hints(&self, kind: &'static str) -> DocumentHints {
        DocumentHints { kind, wakes: self.wakes() }
    }

    /// Every document of a kind.
    pub async fn documents(&self, kind: &str) -> Result<Vec<Document>> {
        self.read_documents(kind, None, Row::parse).await
    }

    /// The same, but a body that is not JSON is given as `null`, so that it does not hide the others.
    pub async fn documents_or_null(&self, kind: &str) -> Result<Vec<Document>> {
        self.read_documents(kind, None, body_or_null).await
    }

    /// One document. A body that is not JSON is given as `null`.
    pub(crate) async fn document(&self, kind: &str, name: &str) -> Result<Option<Document>> {
        Ok(self.read_documents(kind, Some(name), body_or_null).await?.pop())
    }

    async fn read_documents(
        &self,
        kind: &str,
        name: Option<&str>,
        body: fn(&mut Row) -> Result<Json>,
    ) -> Result<Vec<Document>> {
        let select = sql!("SELECT name, version, body FROM documents WHERE kind = ?", kind);
        let rows = self.query(select.and("name = ?", name).then(sql!("ORDER BY name")));
        let read = |mut row: Row| Ok(Document { name: row.text()?, version: row.int()?, body: body(&mut row)? });
        rows.await?.into_iter().map(read).collect()
    }

    /// Reads a document, and stores the body that `change` gives for it, if any. If another writer came between,
    /// `change` is asked again. Returns the document as it then stands.
    pub(crate) async fn update_document<E: From<StoreError>>(
        &self,
        kind: &str,
        name: &str,
        mut change: impl FnMut(Option<&Document>) -> Result<Option<Json>, E>,
    ) -> Result<Option<Document>, E> {
        for _ in 0..UPDATE_ATTEMPTS {
            let stored = self.document(kind, name).await?;
            let Some(body) = change(stored.as_ref())? else { return Ok(stored) };
            match self.put_document(kind, name, stored.map_or(0, |stored| stored.version), body.clone()).await {
                Ok(version) => return Ok(Some(Document { name: name.into(), version, body })),
                Err(StoreError::Conflict) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err(StoreError::Conflict.into())
    }

    /// Writes a document that is at version `expected` (0 if new), and returns its new version.
    pub async fn put_document(&self, kind: &str, name: &str, expected: u64, body: Json) -> Result<u64> {
        let text = match expected {
            0 => {
                "INSERT INTO documents (body, kind, name, version) VALUES (?, ?, ?, CAST(? AS BIGINT) + 1)
                 ON CONFLICT DO NOTHING RETURNING version"
            }
            _ => {
                "UPDATE documents SET body = ?, version = version + 1
                 WHERE kind = ? AND name = ? AND version = ? RETURNING version"
            }
        };
        let put = vec![sql!(text, body.get(), kind, name, expected)];
        let mut written = bounded(self.backend().execute(put, Durability::Now)).await?;
        let version = written.pop().ok_or(StoreError::Conflict)?.int()?;
        // The document is written, and a hint may be lost.
        let _ = bounded(self.backend().announce(kind)).await;
        Ok(version)
    }
}

fn body_or_null(row: &mut Row) -> Result<Json> {
    Ok(row.parse().unwrap_or_else(|_| Json::of(&())))
}
