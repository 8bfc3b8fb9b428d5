//! The store that a test of the contract runs on.

use std::{ops::Deref, sync::Arc};

use muster_simulation::ModelStore;

use crate::harness::{Backend, Desk};

/// Runs each of these functions as two tests: one on Postgres, with the variables given, and one on the model.
macro_rules! on_both_stores {
    ($($name:ident $($variables:expr)?),* $(,)?) => {
        mod on_postgres {
            $(#[tokio::test]
            async fn $name() {
                let variables: &[&[(&str, &str)]] = &[$(&$variables)?];
                super::$name(super::Subject::postgres(&variables.concat()).await).await;
            })*
        }
        mod on_the_model {
            $(#[tokio::test]
            async fn $name() {
                super::$name(super::Subject::model().await).await;
            })*
        }
    };
}
pub(super) use on_both_stores;

pub struct Subject {
    desk: Desk,
    pub behind: Behind,
}

pub enum Behind {
    Postgres(Box<Backend>),
    Model(Arc<ModelStore>),
}

impl Subject {
    pub async fn postgres(variables: &[(&str, &str)]) -> Self {
        let backend = Backend::start(variables).await;
        Self { desk: Desk { store: backend.store.clone() }, behind: Behind::Postgres(Box::new(backend)) }
    }

    pub async fn model() -> Self {
        let (model, store) = ModelStore::standalone();
        let desk = Desk { store };
        desk.reachable().await;
        Self { desk, behind: Behind::Model(model) }
    }

    /// Kills the store's process and starts another. The model has only what a database would keep.
    pub async fn restart(&mut self) {
        if let Behind::Postgres(backend) = &mut self.behind {
            backend.restart().await;
        }
    }
}

impl Deref for Subject {
    type Target = Desk;

    fn deref(&self) -> &Desk {
        &self.desk
    }
}
