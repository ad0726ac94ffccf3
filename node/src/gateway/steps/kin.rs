//! How a script's supervisor and those of its tasks hear of requests and of each other, with no log.
//!
//! What one has to tell all the others is a note: a file of its own, as NFS cannot keep two writers of one apart.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use xjob_schemas::{Request, UnitId, placed_unit, stable_hash};

use crate::desk::{Mail, Postman};
use crate::gateway::folder::{self, Letterbox};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LAST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Kin {
    /// The batch job's.
    pub folder: PathBuf,
    pub unit: UnitId,
}

impl Kin {
    /// A note may be read this long after it was written.
    pub(crate) const DELAY: Duration = LAST_PAUSE.saturating_mul(2);

    pub(crate) fn is_script(&self) -> bool {
        placed_unit(self.unit) == self.unit
    }

    fn notes(&self) -> PathBuf {
        self.folder.join("notes")
    }

    /// Of those that are about the same `matter`, only the first is written.
    pub(crate) fn tell(&self, matter: &str, request: &Request) -> io::Result<()> {
        xjob_store::make_folder(&self.notes()).map_err(io::Error::other)?;
        match std::fs::File::create_new(self.notes().join(stable_hash(&[matter]).to_string())) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            file => file?.write_all(
                &rmp_serde::to_vec_named(&(self.unit, request)).map_err(io::Error::other)?,
            ),
        }
    }

    /// Of the notes from before it began, only those that end a unit count.
    fn new_notes(&self, read: &mut HashSet<OsString>, is_past: bool) -> Vec<Request> {
        let mut requests = Vec::new();
        for file in self.notes().read_dir().into_iter().flatten().flatten() {
            if !read.contains(&file.file_name())
                && let Ok((from, request)) = folder::load::<(UnitId, Request)>(&file.path())
            {
                read.insert(file.file_name());
                let is_stale = is_past && matches!(request, Request::Signal { .. });
                requests.extend((from != self.unit && !is_stale).then_some(request));
            }
        }
        requests
    }

    /// A task starts with the rules that its script has been given since, and is suspended along with it.
    fn new_letters(&self, letterbox: &mut Letterbox, is_past: bool) -> Vec<(Option<u64>, Request)> {
        let wanted = |(to, id, request): folder::Letter| match request {
            _ if to == self.unit => Some((id, request)),
            _ if to != placed_unit(self.unit) => None,
            Request::AddRule { .. } | Request::RemoveRule { .. } if is_past => {
                Some((None, request))
            }
            Request::Suspend {} | Request::Resume {} if !is_past => Some((None, request)),
            _ => None,
        };
        letterbox.take().into_iter().filter_map(wanted).collect()
    }

    /// The script has its own requests from its carrier.
    pub(crate) fn listen(self, postman: Postman) {
        let listen = move || {
            let mut letterbox =
                (!self.is_script()).then(|| Letterbox::new(&self.folder, placed_unit(self.unit)));
            let (mut read, mut is_past, mut heard) = (HashSet::new(), true, Instant::now());
            loop {
                let letters = letterbox.iter_mut().flat_map(|it| self.new_letters(it, is_past));
                let notes = self.new_notes(&mut read, is_past).into_iter().map(|note| (None, note));
                for (id, request) in letters.chain(notes) {
                    postman.post(Mail::Request(id, request));
                    heard = Instant::now();
                }
                is_past = false;
                std::thread::sleep((heard.elapsed() / 10).clamp(FIRST_PAUSE, LAST_PAUSE));
            }
        };
        let _ = std::thread::Builder::new().name("kin".into()).spawn(listen);
    }
}
