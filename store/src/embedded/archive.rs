//! Jobs, or a whole log, in one file: the embedded log's tables, and one for blobs.

use std::path::{Path, PathBuf};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, OptionalExtension, params};
use tempfile::NamedTempFile;
use xjob_schemas::{Filter, Nanos, Stream};

use super::{Embedded, VERSION, insert_at, schema};
use crate::{At, Claim, Engine, Entry, Head, Log, Position, Reader, Record, Result, sqlite};

/// `xjob` in ASCII.
const APPLICATION: u32 = 0x786a_6f62;

pub struct Archive(Embedded);

impl Archive {
    pub fn open(path: &Path) -> Result<Self> {
        // SQLite would not say why it cannot open it.
        std::fs::File::open(path).at(path)?;
        let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY).at(path)?;
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false).at(path)?;
        let header = |name| db.pragma_query_value(None, name, |row| row.get::<_, u32>(0));
        if header("application_id").ok() != Some(APPLICATION) {
            return Err("it is no file from `xjob archive` or `xjob backup`, or not all of one")
                .at(path);
        }
        sqlite::check_version(header("user_version").at(path)?, VERSION).at(path)?;
        Ok(Self(Embedded::with(db, path.into())))
    }

    /// Reads all of it.
    pub fn check(&self) -> Result<()> {
        sqlite::check(&self.0.db(), &self.0.path)
    }

    pub fn blob_ids(&self) -> Result<Vec<String>> {
        let db = self.0.db();
        let ids = db.prepare("SELECT id FROM blobs");
        ids.and_then(|mut ids| ids.query_map([], |row| row.get(0))?.collect()).at(&self.0.path)
    }

    fn refusal<T>(&self) -> Result<T> {
        Err("an archive can only be read").at(&self.0.path)
    }
}

impl Log for Archive {
    fn append(&self, _: &[Record]) -> Result<()> {
        self.refusal()
    }

    fn claim(&self, _: &Record) -> Result<Claim> {
        self.refusal()
    }

    fn newest(&self, filters: &[Filter]) -> Result<Vec<Option<Entry>>> {
        self.0.newest(filters)
    }

    fn read(&self, filter: Filter, after: Position) -> Result<Box<dyn Reader + '_>> {
        self.0.read(filter, after)
    }

    fn head(&self, stream: Stream) -> Result<Head> {
        self.0.head(stream)
    }

    fn put_blob(&self, _: &str, _: &[u8]) -> Result<()> {
        self.refusal()
    }

    fn get_blob(&self, id: &str) -> Result<Option<Vec<u8>>> {
        let bytes =
            self.0.db().query_row("SELECT bytes FROM blobs WHERE id = ?", [id], |row| row.get(0));
        bytes.optional().at(&self.0.path)
    }

    fn engine(&self) -> Engine {
        self.0.engine()
    }
}

/// The file appears whole or not at all, and only this user can read it.
pub struct ArchiveWriter {
    db: Connection,
    draft: NamedTempFile,
    path: PathBuf,
}

impl ArchiveWriter {
    pub fn create(path: &Path) -> Result<Self> {
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            return Err("it is not a plain file").at(path);
        }
        let whole = std::path::absolute(path).at(path)?;
        let folder = whole.parent().unwrap_or(&whole);
        std::fs::metadata(folder).at(folder)?;
        let draft = NamedTempFile::with_prefix_in(".xjob-", folder).at(path)?;
        let db = Connection::open(draft.path()).at(path)?;
        db.execute_batch(&format!(
            "PRAGMA journal_mode = OFF; BEGIN; {}; CREATE TABLE blobs (id TEXT PRIMARY KEY, bytes BLOB NOT NULL);
             PRAGMA application_id = {APPLICATION}; PRAGMA user_version = {VERSION}",
            schema()
        ))
        .at(path)?;
        Ok(Self { db, draft, path: path.into() })
    }

    pub fn add(&self, record: &Record, stored: Nanos) -> Result<()> {
        insert_at(&self.db, record, None, stored).map(drop).at(&self.path)
    }

    pub fn add_blob(&self, id: &str, bytes: &[u8]) -> Result<()> {
        self.db
            .execute("INSERT INTO blobs VALUES (?, ?)", params![id, bytes])
            .map(drop)
            .at(&self.path)
    }

    pub fn finish(self) -> Result<()> {
        self.db.execute_batch("COMMIT").at(&self.path)?;
        self.draft.persist(&self.path).map(drop).at(&self.path)
    }
}
