//! Staged files. A depot is a folder that stands in for the log where a unit cannot reach that.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use xjob_schemas::{
    BlobId, Body, Deposit, Filter, Holder, Item, JobId, MOST_LISTING_PIECES, Message, Nanos,
    Parcel, Rank, Recipe, Returned, Staged, Staging, Stream, Topic, UnitId, staged_file,
};

use crate::blob::is_id;
use crate::secret::hash;
use crate::{Error, Log, MAX_PAYLOAD, Position, Record, Result};

impl dyn Log + '_ {
    /// What each of a job's ranks has last sent back.
    pub fn staged(&self, job: JobId) -> Result<Vec<(UnitId, Staged)>> {
        let (filter, mut latest) = (Filter::job(Stream::Events, job), BTreeMap::new());
        for entry in self.replay(filter.about(Topic::Staged), Position::START)? {
            if let Ok(Message { unit, body: Body::UnitStaged(staged), .. }) =
                Message::decode(&entry?.payload)
                && latest.get(&staged.rank).is_none_or(|&(known, _)| known <= unit)
            {
                latest.insert(staged.rank, (unit, staged));
            }
        }
        Ok(latest.into_values().collect())
    }

    /// The jobs that it comes after, which its owner had the right to read.
    fn awaited(&self, job: JobId) -> Result<BTreeSet<JobId>> {
        let filter = Filter::job(Stream::Events, job).about(Topic::Job);
        let first = self.replay(filter, Position::START)?.next().transpose()?;
        Ok(match first.map(|entry| Message::decode(&entry.payload)) {
            Some(Ok(Message { body: Body::JobSubmitted(spec), .. })) => {
                spec.after.iter().map(|after| after.job).collect()
            }
            _ => BTreeSet::new(),
        })
    }

    fn piece(&self, id: &str, holder: &Holder) -> Result<Vec<u8>> {
        let blob = self.whole_blob(id)?;
        let parcel = Parcel::decode(&blob).filter(|parcel| parcel.holder == *holder);
        parcel.map(|parcel| parcel.bytes.into()).ok_or_else(|| Error::Blob(id.into()))
    }

    fn listing<T: DeserializeOwned>(&self, pieces: &[BlobId], holder: &Holder) -> Result<Vec<T>> {
        let each = pieces.iter().take(MOST_LISTING_PIECES).map(|id| self.piece(id, holder));
        rmp_serde::from_slice(&each.collect::<Result<Vec<_>>>()?.concat())
            .map_err(|_| Error::Blob(pieces.first().cloned().unwrap_or_default()))
    }

    /// The files that a unit's depot must have. A user makes their own recipes and listings, so a
    /// blob that is not theirs, or of a job that theirs comes after, is refused.
    pub fn depot_names(
        &self,
        job: JobId,
        unit: UnitId,
        rank: Rank,
        recipe: &Recipe,
    ) -> Result<Vec<String>> {
        let (inputs, mut names) =
            (recipe.staging.iter().flat_map(|all| &all.inputs), BTreeSet::new());
        let mut add = |listing: &[BlobId], items: Vec<Item>, holder: &Holder| -> Result<()> {
            names.extend(listing.iter().take(MOST_LISTING_PIECES).cloned());
            for id in items.into_iter().flat_map(|item| item.content).flat_map(|file| file.pieces) {
                if names.insert(id.clone()) && recipe.user.is_some() {
                    self.piece(&id, holder)?;
                }
            }
            Ok(())
        };
        let owner = Holder::User(recipe.user.clone());
        for listing in inputs.clone().filter_map(|input| input.listing(rank)) {
            add(listing, self.listing(listing, &owner)?, &owner)?;
        }
        let wanted: BTreeSet<_> = inputs.flat_map(|input| input.jobs.iter().copied()).collect();
        if !wanted.is_empty() && !wanted.is_subset(&self.awaited(job)?) {
            return Err(Error::refused(403, "it takes files of a job that it does not come after"));
        }
        for &earlier in &wanted {
            let holder = Holder::Job(earlier);
            for (_, Staged { listing, .. }) in &self.staged(earlier)? {
                let returned = self.listing::<Returned>(listing, &holder)?.into_iter();
                add(listing, returned.flat_map(|output| output.items).collect(), &holder)?;
            }
        }
        if let Some(other) = names.iter().find(|name| !is_id(name)) {
            return Err(Error::Blob(other.chars().take(64).collect()));
        }
        let lists = wanted.into_iter().map(|earlier| staged_file(earlier, job, unit));
        Ok(names.into_iter().chain(lists).collect())
    }

    /// The blobs that a job's recipes name, and that its units have sent back. What cannot be read names no more.
    pub fn blobs_of<'a>(
        &self,
        job: JobId,
        recipes: impl Iterator<Item = &'a BlobId>,
    ) -> Result<BTreeSet<BlobId>> {
        fn or_none<T: Default>(found: Result<T>) -> Result<T> {
            if let Err(Error::Blob(_)) = found { Ok(T::default()) } else { found }
        }
        let (mut ids, mut items, mut returns_files) = (BTreeSet::new(), Vec::<Item>::new(), false);
        for id in recipes {
            let recipe: Recipe = or_none(self.get(id))?;
            ids.extend([id.clone(), recipe.environment]);
            ids.extend(recipe.lines.into_iter().map(|(_, page)| page));
            returns_files |= recipe.staging.as_ref().is_some_and(Staging::returns_files);
            let inputs = recipe.staging.into_iter().flat_map(|staging| staging.inputs);
            for listing in inputs.flat_map(|input| input.listings) {
                items.extend(or_none(self.listing(&listing, &Holder::User(recipe.user.clone())))?);
                ids.extend(listing);
            }
        }
        for (_, Staged { listing, .. }) in
            if returns_files { self.staged(job)? } else { Vec::new() }
        {
            let returned = or_none(self.listing::<Returned>(&listing, &Holder::Job(job)))?;
            items.extend(returned.into_iter().flat_map(|output| output.items));
            ids.extend(listing);
        }
        ids.extend(items.into_iter().flat_map(|item| item.content).flat_map(|file| file.pieces));
        Ok(ids)
    }

    /// What a depot holds under that name.
    pub fn depot_file(&self, name: &str) -> Result<Vec<u8>> {
        match name.split_once('.').and_then(|(job, _)| job.parse().ok()) {
            Some(job) => {
                Ok(rmp_serde::to_vec_named(&self.staged(job)?).expect("it can be encoded"))
            }
            None => self.whole_blob(name),
        }
    }

    /// Puts in the log what a unit has left in its depot, if anything. It can be repeated.
    pub fn take_deposit(
        &self,
        job: JobId,
        unit: UnitId,
        time: Nanos,
        read: &mut dyn FnMut(&str) -> Result<Option<Vec<u8>>>,
    ) -> Result<()> {
        let name = Deposit::file(job, unit);
        let Some(bytes) = read(&name)? else { return Ok(()) };
        let is_small = |Deposit { staged: Staged { listing, .. }, .. }: &Deposit| {
            listing.len() <= MOST_LISTING_PIECES && listing.iter().all(|id| id.len() == 64)
        };
        let Deposit { blobs, staged } =
            rmp_serde::from_slice(&bytes).ok().filter(is_small).ok_or(Error::Blob(name))?;
        for id in blobs {
            let is_whole = |blob: &Vec<u8>| {
                blob.len() <= MAX_PAYLOAD
                    && hash(blob) == id
                    && Holder::of(blob) == Some(Holder::Job(job))
            };
            let blob = if is_id(&id) { read(&id)? } else { None }.filter(is_whole);
            self.put_blob(&id, &blob.ok_or_else(|| Error::Blob(id.chars().take(64).collect()))?)?;
        }
        let writer = xjob_schemas::stable_hash(&["deposit", &unit.to_string()]).max(1);
        self.append(&[Record::from(&Message::lone(
            job,
            unit,
            writer,
            time,
            Body::UnitStaged(staged),
        ))])
    }
}
