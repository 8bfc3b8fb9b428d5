//! The store that a test of the contract runs on.

use std::{ops::Deref, sync::Arc};

use muster_simulation::ModelStore;

use crate::harness::{Backend, StoreClient};

/// Runs each of these functions as two tests: one on Postgres, with the variables given, and one on the model.
macro_rules! on_both_stores {
    ($($name:ident $($variables:expr)?),* $(,)?) => {
        mod on_postgres {
            $(#[tokio::test]
            async fn $name() {
                let variables: &[&[(&str, &str)]] = &[$(&$variables)?];
                super::$name(super::StoreUnderTest::postgres(&variables.concat()).await).await;
            })*
        }
        mod on_the_model {
            $(#[tokio::test]
            async fn $name() {
                super::$name(super::StoreUnderTest::model().await).await;
            })*
        }
    };
}
pub(super) use on_both_stores;

pub struct StoreUnderTest {
    client: StoreClient,
    pub implementation: Implementation,
}

pub enum Implementation {
    Postgres(Box<Backend>),
    Model(Arc<ModelStore>),
}

impl StoreUnderTest {
    pub async fn postgres(variables: &[(&str, &str)]) -> Self {
        let backend = Backend::start(variables).await;
        Self {
            client: StoreClient { store: backend.store.clone() },
            implementation: Implementation::Postgres(Box::new(backend)),
        }
    }

    pub async fn model() -> Self {
        let (model, store) = ModelStore::standalone();
        let client = StoreClient { store };
        client.reachable().await;
        Self { client, implementation: Implementation::Model(model) }
    }

    /// Kills the store's process and starts another. The model has only what a database would keep.
    pub async fn restart(&mut self) {
        if let Implementation::Postgres(backend) = &mut self.implementation {
            backend.restart().await;
        }
    }
}

impl Deref for StoreUnderTest {
    type Target = StoreClient;

    fn deref(&self) -> &StoreClient {
        &self.client
    }
}
