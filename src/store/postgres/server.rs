//! Reaching the server: TLS, sessions, pools, and bringing the schema up to date.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use deadpool_postgres::{Hook, HookError, Manager, Pool};
use rustls::{ClientConfig, RootCertStore};
use tokio_postgres::Transaction;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::UPGRADE;
use crate::config::File;
use crate::store::sql::upgrades;

const MIGRATIONS: &[&str] = &[include_str!("schema-1.sql"), include_str!("schema-2.sql")];

/// A replica that freezes inside a transaction loses its locks well before it loses its leases.
/// Every statement has an index, and a plan made while a table was small must not scan it later.
const SESSION: &str = "
    SET idle_in_transaction_session_timeout = '5s'; SET statement_timeout = '8s';
    SET default_transaction_isolation = 'read committed'; SET enable_seqscan = off; SET jit = off;
    SET enable_hashjoin = off; SET enable_mergejoin = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

#[derive(Clone)]
pub(super) struct Server {
    pub config: tokio_postgres::Config,
    pub tls: MakeRustlsConnect,
}

impl Server {
    /// TLS is always verified, and is never given up for a server that does not offer it. Only on
    /// this machine, or with `sslmode=disable`, is the connection plain.
    pub fn new(url: &str, ca: Option<&File>) -> anyhow::Result<Self> {
        let mut config: tokio_postgres::Config = url.parse().map_err(|_| anyhow!("store.url is not valid"))?;
        if config.get_ssl_mode() == SslMode::Prefer {
            let local = ca.is_none() && config.get_hostaddrs().is_empty() && config.get_hosts().iter().all(is_local);
            config.ssl_mode(if local { SslMode::Disable } else { SslMode::Require });
        }
        if config.get_application_name().is_none() {
            config.application_name("a2a-gateway");
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(Duration::from_secs(5));
        }
        config.target_session_attrs(TargetSessionAttrs::ReadWrite).tcp_user_timeout(Duration::from_secs(10));
        config.keepalives_idle(Duration::from_secs(5)).keepalives_interval(Duration::from_secs(2));

        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match ca {
            Some(file) => file.certificates().map_err(anyhow::Error::msg).context("store.ca")?,
            None if config.get_ssl_mode() == SslMode::Disable => Vec::new(),
            None => rustls_native_certs::load_native_certs().certs,
        });
        let tls = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self { config, tls: MakeRustlsConnect::new(tls) })
    }

    pub fn pool(&self, size: usize, plan_cache_mode: &'static str) -> anyhow::Result<Pool> {
        let session = Hook::async_fn(move |client, _| {
            let settings = format!("SET plan_cache_mode = {plan_cache_mode}; {SESSION}");
            Box::pin(async move { client.batch_execute(&settings).await.map_err(HookError::Backend) })
        });
        Ok(Pool::builder(Manager::new(self.config.clone(), self.tls.clone()))
            .max_size(size)
            .post_create(session)
            .build()?)
    }

    /// Brings the schema up to date, and returns the store's salt.
    pub async fn upgrade(&self) -> anyhow::Result<i64> {
        let connecting = tokio::time::timeout(crate::store::CALL_TIMEOUT, self.config.connect(self.tls.clone()));
        let (mut client, connection) = connecting.await.context("the server does not answer")??;
        tokio::spawn(connection);
        let transaction = client.transaction().await?;
        let prelude = format!(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '5s';
             SET LOCAL client_min_messages = warning; SELECT pg_advisory_xact_lock({UPGRADE});
             CREATE TABLE IF NOT EXISTS migrations (version integer PRIMARY KEY)"
        );
        transaction.batch_execute(&prelude).await?;
        let version: i32 =
            transaction.query_one("SELECT COALESCE(MAX(version), 0) FROM migrations", &[]).await?.try_get(0)?;
        if version == 1 {
            ensure_no_replica_runs(&transaction).await?;
        }
        for (script, version) in upgrades(version.try_into()?, MIGRATIONS)?.iter().zip(version + 1..) {
            transaction.batch_execute(script).await?;
            transaction.execute("INSERT INTO migrations VALUES ($1)", &[&version]).await?;
        }
        let salt = transaction.query_one("SELECT salt FROM meta", &[]).await?.try_get(0)?;
        transaction.commit().await?;
        Ok(salt)
    }
}

/// Waits for the leases of replicas that were killed to run out, and fails if one is renewed.
async fn ensure_no_replica_runs(transaction: &Transaction<'_>) -> anyhow::Result<()> {
    let select =
        "SELECT extract(epoch FROM MAX(expires_at))::float8 FROM replicas WHERE expires_at > clock_timestamp()";
    let mut first_seen = None;
    while let Some(expires_at) = transaction.query_one(select, &[]).await?.try_get::<_, Option<f64>>(0)? {
        let first = *first_seen.get_or_insert_with(|| {
            tracing::info!("waiting for the leases of older replicas to run out");
            expires_at
        });
        ensure!(expires_at <= first, "an older gateway still runs on this store: stop every replica, then upgrade");
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    Ok(())
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => name == "localhost" || name.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback()),
        #[cfg(unix)]
        Host::Unix(_) => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machine_goes_without_tls_unasked() {
        let mode = |url| Server::new(url, None).unwrap().config.get_ssl_mode();
        assert_eq!(mode("postgres://db.example/gateway"), SslMode::Require);
        assert_eq!(mode("postgres://localhost,db.example/gateway"), SslMode::Require);
        assert_eq!(mode("postgres://db.example/gateway?sslmode=disable"), SslMode::Disable);
        assert_eq!(mode("postgres://127.0.0.1/gateway"), SslMode::Disable);
        assert_eq!(mode("postgres://127.0.0.1/gateway?sslmode=require"), SslMode::Require);
    }
}
