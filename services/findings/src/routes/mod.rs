//! The routes: where notifications go. Only the operator sets them, by settings or by a file that is read again as it changes.

mod destination;
mod file;
mod yaml_error;

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, anyhow, ensure};
use parking_lot::Mutex;

pub(crate) use self::destination::{Destination, Format};
use crate::rules::choice::Choice;

pub(crate) const MOST_ROUTES: usize = 100;
const MOST_FILE_BYTES: u64 = 1 << 20;
/// The name of the route that `MUSTER_WEBHOOK_URL` gives.
const DEFAULT_ROUTE: &str = "default";

/// Where notifications go. The secrets are parsed later, because clap would print a bad value.
#[derive(Default, clap::Args)]
#[group(skip)]
pub struct Settings {
    /// A webhook that is told of every problem and finding
    #[arg(long, env = "MUSTER_WEBHOOK_URL", hide_env_values = true)]
    webhook_url: Option<String>,
    /// What that webhook takes [default: slack or alertmanager if the URL shows it, and otherwise json]
    #[arg(long, env = "MUSTER_WEBHOOK_FORMAT", ignore_case = true)]
    webhook_format: Option<Format>,
    /// The key that signs what that webhook is sent as json, as whsec_BASE64
    #[arg(long, env = "MUSTER_WEBHOOK_SECRET", hide_env_values = true)]
    webhook_secret: Option<String>,
    /// A YAML file of routes. It is read again when it changes
    #[arg(long, env = "MUSTER_NOTIFY_FILE")]
    notify_file: Option<PathBuf>,
    /// The certificate authorities to trust for the routes, in PEM [default: the system's]
    #[arg(long, env = "MUSTER_NOTIFY_CA")]
    pub(crate) notify_ca: Option<PathBuf>,
}

impl Settings {
    /// Whether any route is given.
    pub fn has_routes(&self) -> bool {
        given(&self.webhook_url).is_some() || self.notify_file.is_some()
    }
}

fn given(setting: &Option<String>) -> Option<&str> {
    setting.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

/// The name and the URL of each route in the text of a routes file, or what is wrong with it. A URL may hold a secret.
pub fn route_urls(text: &str) -> Result<Vec<(String, http::Uri)>, String> {
    Ok(file::parse(text)?.into_iter().map(|(choice, destination)| (choice.name, destination.url)).collect())
}

#[derive(Clone)]
pub(crate) struct Route {
    pub choice: Choice,
    pub destination: Destination,
}

impl Route {
    pub(crate) fn new(choice: Choice, destination: Destination) -> Self {
        Self { choice: Choice { needs_repeats: destination.format == Format::Alertmanager, ..choice }, destination }
    }
}

#[derive(Default)]
pub(crate) struct Routes {
    of_settings: Option<Route>,
    file: Option<PathBuf>,
    current: Mutex<Current>,
}

#[derive(Default)]
struct Current {
    routes: Vec<Route>,
    choices: Arc<[Choice]>,
    /// Why the file as it now is cannot be used.
    fault: Option<String>,
}

impl Routes {
    /// Fails if a setting or the file is bad, since there are no good routes yet to keep.
    pub fn new(settings: &Settings) -> anyhow::Result<Self> {
        let of_settings = given(&settings.webhook_url).map(|url| {
            let mut destination =
                Destination::new(url, settings.webhook_format).map_err(|why| anyhow!("MUSTER_WEBHOOK_URL {why}"))?;
            if let Some(secret) = given(&settings.webhook_secret) {
                destination.sign_with(secret).map_err(|why| anyhow!("MUSTER_WEBHOOK_SECRET {why}"))?;
            }
            anyhow::Ok(Route::new(Choice { name: DEFAULT_ROUTE.to_owned(), ..Choice::default() }, destination))
        });
        let routes =
            Self { of_settings: of_settings.transpose()?, file: settings.notify_file.clone(), ..Self::default() };
        routes.set(routes.read()?);
        Ok(routes)
    }

    fn read(&self) -> anyhow::Result<Vec<Route>> {
        let read_file = |path: &Path| {
            let text = muster_text::file::read(File::open(path)?, MOST_FILE_BYTES)?;
            let parsed = file::parse(&text).map_err(|why| anyhow!(why))?;
            let routes: Vec<_> =
                parsed.into_iter().map(|(choice, destination)| Route::new(choice, destination)).collect();
            let takes_default = self.of_settings.is_some() && routes.iter().any(|it| it.choice.name == DEFAULT_ROUTE);
            ensure!(!takes_default, "the name {DEFAULT_ROUTE} is that of MUSTER_WEBHOOK_URL; give the route another");
            ensure!(routes.len() < MOST_ROUTES, "it may have at most {} routes", MOST_ROUTES - 1);
            Ok(routes)
        };
        let of_file = self.file.as_deref().map(|path| {
            read_file(path).with_context(|| format!("cannot use {}, which MUSTER_NOTIFY_FILE names", path.display()))
        });
        Ok(self.of_settings.clone().into_iter().chain(of_file.transpose()?.unwrap_or_default()).collect())
    }

    pub(crate) fn set(&self, routes: Vec<Route>) {
        let choices = routes.iter().map(|route| route.choice.clone()).collect();
        *self.current.lock() = Current { routes, choices, fault: None };
    }

    /// Reads the file again. If it is bad, the last good routes stay.
    pub fn reload(&self) {
        match self.read() {
            Ok(routes) => self.set(routes),
            Err(error) => {
                let fault = muster_text::as_sentence(&format!("{error:#}"));
                if self.current.lock().fault.replace(fault.clone()).as_ref() != Some(&fault) {
                    tracing::warn!(error = fault, "keeping the last good routes");
                }
            }
        }
    }

    /// Why the file as it now is cannot be used, if it cannot.
    pub fn fault(&self) -> Option<String> {
        self.current.lock().fault.clone()
    }

    pub fn choices(&self) -> Arc<[Choice]> {
        self.current.lock().choices.clone()
    }

    pub fn destination(&self, name: &str) -> Option<Destination> {
        self.current.lock().routes.iter().find(|route| route.choice.name == name).map(|route| route.destination.clone())
    }
}
