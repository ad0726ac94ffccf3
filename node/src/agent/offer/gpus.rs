//! Which GPUs a node offers, and what CUDA calls them.

use anyhow::{Result, ensure};
use xjob_collectors::{GpuCard, gpu_cards};
use xjob_schemas::MOST_GPUS;

pub(super) const ORDER: &str = "CUDA_DEVICE_ORDER";

#[derive(Default)]
pub(super) struct Gpus {
    pub devices: Vec<String>,
    /// A number names one GPU only if all units count in one order.
    pub order: Option<String>,
    /// The first one's model, and the smallest one's memory.
    pub model: Option<String>,
    pub memory_bytes: Option<i64>,
}

/// By its number, or the start of its UUID.
fn card<'a>(cards: &'a [GpuCard], device: &str) -> Option<&'a GpuCard> {
    let has_uuid =
        |card: &&GpuCard| card.uuid.as_ref().is_some_and(|uuid| uuid.starts_with(device));
    match device.parse::<usize>() {
        Ok(number) => cards.get(number),
        Err(_) => cards.iter().find(has_uuid),
    }
}

/// As CUDA reads `CUDA_VISIBLE_DEVICES`: up to the first entry that names no device.
fn visible(list: &str) -> Vec<String> {
    let mut devices = Vec::new();
    for device in list.split(',').map(|device| device.trim().to_owned()) {
        let is_uuid = device.starts_with("GPU-") || device.starts_with("MIG-");
        if !(is_uuid || device.parse::<u32>().is_ok()) || devices.contains(&device) {
            break;
        }
        devices.push(device);
    }
    devices
}

pub(super) fn find(declared: Option<u32>) -> Result<Gpus> {
    let cards = if declared == Some(0) { Vec::new() } else { gpu_cards() };
    let own = std::env::var("CUDA_VISIBLE_DEVICES").ok();
    let count = declared.map_or(cards.len(), |count| count as usize);
    let numbered = || (0..count).map(|number| number.to_string()).collect();
    let mut devices = own.as_deref().map_or_else(numbered, visible);
    if declared.is_some() {
        let listed = devices.len();
        ensure!(count <= listed, "--gpus is {count}, but CUDA_VISIBLE_DEVICES lists {listed}");
        devices.truncate(count);
    } else {
        let exists = |device: &&String| {
            card(&cards, device).is_some() || device.starts_with("MIG-") && !cards.is_empty()
        };
        devices.truncate(devices.iter().take_while(exists).count().min(MOST_GPUS as usize));
    }
    let offered = || devices.iter().map(|device| card(&cards, device));
    // NVML counts along the bus. The agent's own list was written for the order that it was given.
    let usual = if own.is_some() { "FASTEST_FIRST" } else { "PCI_BUS_ID" };
    Ok(Gpus {
        order: (!devices.is_empty()).then(|| std::env::var(ORDER).unwrap_or_else(|_| usual.into())),
        model: offered().next().and_then(|card| card?.model.clone()),
        memory_bytes: offered().map(|card| card?.memory_bytes).min().flatten(),
        devices,
    })
}
