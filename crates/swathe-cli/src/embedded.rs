//! A session in another program, such as Python, that is set up as the command's own would be.

use std::ffi::OsString;
use std::net::Ipv4Addr;

use anyhow::{Result, anyhow};
use clap::Parser;
use swathe::Session;
use swathe::internal::Dashboard;

use crate::args::{Args, Options};
use crate::{allocator, scheduler_file, servers};

/// A session, with its dashboard.
pub struct Embedded {
    /// The session.
    pub session: Session,
    options: Options,
    dashboard: Option<Dashboard>,
}

impl Embedded {
    /// Starts the session that these flags of the command would.
    pub async fn start(flags: Vec<OsString>) -> Result<Self> {
        let args = Args::try_parse_from([OsString::from("swathe")].into_iter().chain(flags)).map_err(|error| {
            let text = error.to_string();
            anyhow!("{}", text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: "))
        })?;
        let options = args.options;
        crate::prepare_process();
        allocator::keep_freed_memory(options.memory_limit);
        let session = options.session()?.build().await?;
        let dashboard = servers::session_dashboard(&options, &session, Ipv4Addr::LOCALHOST.into()).await?;
        Ok(Self { session, options, dashboard })
    }

    /// The dashboard's address. The session's own is started if need be. An existing cluster's is known only from its
    /// scheduler file.
    pub async fn dashboard_url(&mut self) -> Result<Option<String>> {
        if let Some(file) = &self.options.scheduler_file {
            return Ok(Some(scheduler_file::read_urls(file)?.1));
        }
        if self.dashboard.is_none() && self.options.cluster.is_none() {
            self.options.dashboard_port = Some(0);
            self.dashboard =
                servers::session_dashboard(&self.options, &self.session, Ipv4Addr::LOCALHOST.into()).await?;
        }
        Ok(self.dashboard.as_ref().map(|dashboard| dashboard.url().to_string()))
    }
}
