//! Removes from the embedded log, in transactions so short that no writer has to wait long.

use xjob_schemas::{Filter, Nanos, Stream};

use super::{Embedded, query};
use crate::{At, Position, Result, Stock};

const ROWS_AT_ONCE: usize = 500;
const PAGES_AT_ONCE: u32 = 2000;
/// Of a row's keys, in its table and in the indexes.
const ROW_BYTES: u32 = 70;

impl Embedded {
    fn number(&self, sql: &str) -> Result<u64> {
        self.db().query_row(sql, [], |row| row.get::<_, i64>(0)).map(|it| it as u64).at(&self.path)
    }
}

impl Stock for Embedded {
    fn remove(&self, filter: Filter, before: Position) -> Result<()> {
        let (mut after, order) = (Position::START, format!("LIMIT {ROWS_AT_ONCE}"));
        let delete = format!("DELETE FROM {} WHERE position = ?", filter.stream.name());
        loop {
            let mut found: Vec<i64> =
                query(&self.db(), "position", filter, after, &order, |rows| {
                    rows.mapped(|row| row.get(0)).collect()
                })
                .at(&self.path)?;
            found.retain(|&position| Position(position as u64) < before);
            let Some(&last) = found.last() else { return Ok(()) };
            self.write(|db| {
                let mut delete = db.prepare_cached(&delete)?;
                found.iter().try_for_each(|position| delete.execute([position]).map(drop))
            })?;
            self.checkpoint_if_due();
            after = Position(last as u64);
        }
    }

    fn bytes(&self) -> Result<u64> {
        self.number(
            "SELECT (page_count - freelist_count) * page_size
             FROM pragma_page_count, pragma_freelist_count, pragma_page_size",
        )
    }

    fn bytes_of(&self, stream: Stream) -> Result<u64> {
        let stream = stream.name();
        self.number(&format!(
            "SELECT coalesce(sum(length(payload) + {ROW_BYTES}), 0) FROM {stream}"
        ))
    }

    fn blobs(&self) -> Result<(Vec<String>, u64)> {
        Ok(self.blobs.list())
    }

    fn remove_blob(&self, id: &str, unused_since: Nanos) -> Result<Option<u64>> {
        self.blobs.remove(id, unused_since)
    }

    fn shrink(&self) -> Result<()> {
        for _ in 0..self.number("PRAGMA freelist_count")?.div_ceil(PAGES_AT_ONCE.into()) {
            self.write(|db| db.pragma(None, "incremental_vacuum", PAGES_AT_ONCE, |_| Ok(())))?;
            self.checkpoint_if_due();
        }
        self.db().execute_batch("PRAGMA wal_checkpoint(PASSIVE)").at(&self.path)
    }
}
