//! Moving the calls of format 1 into the journal.

use crate::{Bus, Error, Result};

impl Bus {
    /// Runs once the journal's streams exist, and before the fleet is marked as being in the present format.
    pub(crate) async fn import_format_1(&self, _partitions: u8) -> Result<()> {
        Err(Error::Unsuitable("this store is in format 1".into()))
    }
}
