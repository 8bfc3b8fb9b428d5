//! `muster ui`: the pages of any Muster that the command line can reach, served to one browser on this machine.
//!
//! The gateway runs inside this command, and adds the user's token to each call. The browser never sees that token.

use std::{net::Ipv4Addr, sync::Arc};

use anyhow::{Context, anyhow};
use muster_api::v1::GetAccessRequest;
use muster_gateway::Client;
use tokio::net::TcpListener;

use crate::{
    reach::Target,
    session::{CallError, Session},
    terminal::{Tone, print, remark},
};

/// The arguments of `muster ui`.
#[derive(clap::Args)]
pub struct Ui {
    /// The page to open, such as /timeline
    #[arg(default_value = "/", value_parser = parse_page)]
    page: String,
    /// The port on 127.0.0.1 [default: any free one]
    #[arg(long)]
    port: Option<u16>,
    /// Only print the link
    #[arg(long)]
    no_browser: bool,
    /// A link to a trace, with {trace_id} where its ID goes
    #[arg(long, env = "MUSTER_TRACE_URL", value_parser = muster_text::parse_trace_url)]
    trace_url: Option<String>,
    #[command(flatten)]
    target: Target,
}

fn parse_page(text: &str) -> Result<String, &'static str> {
    let page = format!("/{}", text.trim().trim_start_matches('/'));
    if page.contains("://") { Err("expected only the path of a page, such as /timeline") } else { Ok(page) }
}

impl Ui {
    pub(crate) async fn run(&self) -> anyhow::Result<()> {
        let session = Arc::new(Session::open(&self.target).await?);
        // A mistake in the kubeconfig or a missing right is told here, and not in the browser.
        let access = Client::new(session.clone()).access(GetAccessRequest::default()).await;
        access.map_err(|status| anyhow!(CallError(status)))?;

        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, self.port.unwrap_or(0))).await;
        let listener = listener.context("cannot listen on that port; give another with --port, or leave it out")?;
        let address = listener.local_addr()?;
        let first_page = match (session.cluster.as_str(), self.page.contains('?')) {
            ("", _) => self.page.clone(),
            (cluster, has_query) => format!("{}{}cluster={cluster}", self.page, if has_query { '&' } else { '?' }),
        };
        let place = session.found.place.clone();
        let (pages, entrance) =
            muster_gateway::for_one_browser(session, address.port(), self.trace_url.clone(), &first_page);

        let link = format!("http://{address}{entrance}");
        print(&format!("{link}\n"))?;
        remark(
            Tone::Plain,
            &format!("This link opens the Muster in {place}. It works once, in one browser. Ctrl-C stops it."),
        );
        if !self.no_browser {
            // If no browser opens, the printed link is still there.
            std::thread::spawn(move || webbrowser::open(&link));
        }
        Ok(axum::serve(listener, pages).await?)
    }
}
