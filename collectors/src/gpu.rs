//! NVIDIA GPUs, through the driver's NVML library, which is loaded at run time.
//!
//! Its calls can take a good part of a second, so a thread makes them: each sample asks for a
//! reading, and uses the one before.

use std::ffi::{CStr, OsStr, OsString, c_void};
use std::path::Path;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex};

use libloading::Library;
use xjob_schemas::{Metric, Values};

use crate::Pid;
use crate::tree::Tree;

const MOST_PROCESSES: usize = 1024;

type Handle = *mut c_void;

/// `nvmlProcessInfo_v2_t`
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct ProcessInfo {
    pid: u32,
    /// All ones if the driver does not know.
    memory: u64,
    instances: [u32; 2],
}

#[derive(Clone)]
struct Device {
    percent_busy: Option<u32>,
    milliwatts: Option<u32>,
    processes: Vec<(Pid, Option<i64>)>,
}

pub(crate) struct Gpus {
    ask: SyncSender<()>,
    devices: Arc<Mutex<Option<Vec<Device>>>>,
}

impl Gpus {
    pub(crate) fn open() -> Option<Self> {
        let library = library()?;
        let ((ask, asked), devices) = (sync_channel(1), Arc::new(Mutex::new(None)));
        let shared = devices.clone();
        let serve = move || {
            // Not before the first sample: a short job should not pay for loading the driver.
            let nvml = asked.recv().ok().and_then(|()| load(&library))?;
            loop {
                let reading = read(&nvml);
                *shared.lock().ok()? = reading;
                asked.recv().ok()?;
            }
        };
        std::thread::Builder::new().name("gpu".into()).spawn::<_, Option<()>>(serve).ok()?;
        Some(Self { ask, devices })
    }

    /// Sets each process's memory, and returns the figures of the devices that the unit is on.
    pub(crate) fn sample(&self, tree: &mut Tree) -> Values {
        let _ = self.ask.try_send(());
        let Some(devices) = self.devices.lock().ok().and_then(|devices| devices.clone()) else {
            return Values::default();
        };
        for values in tree
            .processes
            .awake_mut()
            .map(|process| &mut process.series.values)
            .filter(|values| values.get(Metric::GPU_MEMORY).is_some())
        {
            values.set(Metric::GPU_MEMORY, 0);
        }
        let (mut totals, mut unknown) = (
            Values::from(
                [Metric::GPU_MEMORY, Metric::GPU_USE, Metric::GPU_POWER].map(|metric| (metric, 0)),
            ),
            Vec::new(),
        );
        let mut add = |metric, value: Option<i64>| {
            value.map_or_else(|| unknown.push(metric), |value| totals.add(metric, value))
        };
        for device in devices {
            let mut ours = false;
            for (pid, memory) in device.processes {
                if let Some(process) = tree.find(pid).filter(|process| process.is_alive()) {
                    ours = true;
                    memory
                        .into_iter()
                        .for_each(|memory| process.series.values.add(Metric::GPU_MEMORY, memory));
                    add(Metric::GPU_MEMORY, memory);
                }
            }
            if ours {
                add(Metric::GPU_USE, device.percent_busy.map(|percent| i64::from(percent) * 10));
                add(Metric::GPU_POWER, device.milliwatts.map(i64::from));
            }
        }
        totals.retain(|metric, _| !unknown.contains(&metric));
        totals
    }
}

/// Calls an NVML function. `None` unless it exists and succeeds.
macro_rules! call {
    ($nvml:expr, $name:literal($($argument:expr => $type:ty),*)) => {
        // SAFETY: the types are those of nvml.h, and each pointer is to room for the answer.
        unsafe { $nvml.get::<unsafe extern "C" fn($($type),*) -> u32>($name.as_bytes()).ok().filter(|function| function($($argument),*) == 0).map(drop) }
    };
}

/// `None` on a machine without the driver. `XJOB_NVML` names another library.
fn library() -> Option<OsString> {
    std::env::var_os("XJOB_NVML")
        .or_else(|| Path::new("/dev/nvidiactl").exists().then(|| "libnvidia-ml.so.1".into()))
}

fn load(library: &OsStr) -> Option<Library> {
    // SAFETY: it is the driver's own library, or one that the user named.
    let nvml = unsafe { Library::new(library) }.ok()?;
    call!(nvml, "nvmlInit_v2"())?;
    Some(nvml)
}

fn read(nvml: &Library) -> Option<Vec<Device>> {
    let mut count = 0;
    call!(nvml, "nvmlDeviceGetCount_v2"(&mut count => *mut u32))?;
    let device = |index| {
        let (mut handle, mut busy, mut milliwatts): (Handle, _, _) =
            (std::ptr::null_mut(), [0; 2], 0);
        let (mut processes, mut length) =
            (vec![ProcessInfo::default(); MOST_PROCESSES], MOST_PROCESSES as u32);
        call!(nvml, "nvmlDeviceGetHandleByIndex_v2"(index => u32, &mut handle => *mut Handle))?;
        call!(nvml, "nvmlDeviceGetComputeRunningProcesses_v3"(handle => Handle, &mut length => *mut u32, processes.as_mut_ptr() => *mut ProcessInfo))?;
        Some(Device {
            percent_busy: call!(nvml, "nvmlDeviceGetUtilizationRates"(handle => Handle, &mut busy => *mut [u32; 2])).map(|()| busy[0]),
            milliwatts: call!(nvml, "nvmlDeviceGetPowerUsage"(handle => Handle, &mut milliwatts => *mut u32)).map(|()| milliwatts),
            processes: processes.iter().take(length as usize).map(|process| (process.pid, process.memory.try_into().ok())).collect(),
        })
    };
    // A device that this job may not use refuses, and is left out.
    Some((0..count).filter_map(device).collect())
}

/// What the driver does not say is `None`.
pub struct Card {
    pub model: Option<String>,
    pub uuid: Option<String>,
    pub memory_bytes: Option<i64>,
}

/// The machine's GPUs, by their numbers.
pub fn cards() -> Vec<Card> {
    const TEXT_BYTES: u32 = 96;
    // The driver may leave threads behind, so its code must stay.
    let nvml = library().and_then(|library| load(&library)).map(std::mem::ManuallyDrop::new);
    let Some(nvml) = nvml else { return Vec::new() };
    let mut count = 0;
    call!(nvml, "nvmlDeviceGetCount_v2"(&mut count => *mut u32));
    let text = |bytes: &[u8]| Some(CStr::from_bytes_until_nul(bytes).ok()?.to_str().ok()?.into());
    let card = |index| {
        let (mut handle, mut memory): (Handle, _) = (std::ptr::null_mut(), [0; 3]);
        let (mut model, mut uuid) = ([0; TEXT_BYTES as usize], [0; TEXT_BYTES as usize]);
        call!(nvml, "nvmlDeviceGetHandleByIndex_v2"(index => u32, &mut handle => *mut Handle))?;
        Some(Card {
            model: call!(nvml, "nvmlDeviceGetName"(handle => Handle, model.as_mut_ptr() => *mut u8, TEXT_BYTES => u32)).and_then(|()| text(&model)),
            uuid: call!(nvml, "nvmlDeviceGetUUID"(handle => Handle, uuid.as_mut_ptr() => *mut u8, TEXT_BYTES => u32)).and_then(|()| text(&uuid)),
            memory_bytes: call!(nvml, "nvmlDeviceGetMemoryInfo"(handle => Handle, &mut memory => *mut [i64; 3])).map(|()| memory[0]),
        })
    };
    // CUDA does not count a device that this account may not use, either.
    let cards = (0..count).filter_map(card).collect();
    call!(nvml, "nvmlShutdown"());
    cards
}
