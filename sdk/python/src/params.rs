//! Reading the job's parameters. Whatever waits gives up the interpreter's lock.

use std::time::{Duration, Instant};

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyString};
use xjob::raw;

/// How often a wait lets the interpreter handle signals.
const SLICE: Duration = Duration::from_millis(100);

/// The value that `xjob param set` last gave a name, as the type of the default; a str without one.
///
/// It is the default if the name has no value, if that is not of the type, and outside a job.
#[pyfunction]
#[pyo3(signature = (name, default = None))]
pub(crate) fn param<'py>(
    py: Python<'py>,
    name: &str,
    default: Option<Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    if raw::params_reached().is_none() {
        py.detach(|| raw::param(name, |_| Some(())));
    }
    let default = default.unwrap_or_else(|| py.None().into_bound(py));
    let value = if default.is_instance_of::<PyFloat>() {
        xjob::param::<f64>(name).map(|value| value.into_bound_py_any(py))
    } else if default.is_instance_of::<PyBool>() {
        raw::param(name, raw::truth).map(|value| value.into_bound_py_any(py))
    } else if default.is_instance_of::<PyInt>() {
        xjob::param::<i64>(name).map(|value| value.into_bound_py_any(py))
    } else if default.is_none() || default.is_instance_of::<PyString>() {
        raw::param(name, |value| Some(value.into_bound_py_any(py)))
    } else {
        let given = default.get_type().name()?;
        return Err(PyTypeError::new_err(format!(
            "the default of parameter '{name}' is a float, int, bool, str or None, not {given}"
        )));
    };
    value.unwrap_or(Ok(default))
}

/// A name and its value, which is None after `xjob param unset`.
type Change = (String, Option<String>);

/// One thread's place among the changes. Iterating waits for each, and ends only outside a job.
#[pyclass(module = "xjob")]
pub(crate) struct Changes(xjob::Changes);

/// Gives the parameters that are set already, and then each change in order.
#[pyfunction]
pub(crate) fn changes(py: Python<'_>) -> Changes {
    Changes(py.detach(xjob::changes))
}

#[pymethods]
impl Changes {
    /// The next change, or None if there is none yet.
    fn poll(&mut self) -> Option<Change> {
        self.0.poll().map(|change| (change.name, change.value))
    }

    /// The next change, or None if none comes within `timeout` seconds.
    #[pyo3(signature = (timeout = None))]
    fn wait(&mut self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Option<Change>> {
        if timeout.is_some_and(f64::is_nan) {
            return Err(PyValueError::new_err("a timeout cannot be NaN"));
        }
        let timeout =
            timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).ok());
        let began = Instant::now();
        loop {
            let left =
                timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(began.elapsed()));
            let change = py.detach(|| self.0.wait(left.min(SLICE)));
            if change.is_some() || left <= SLICE {
                return Ok(change.map(|change| (change.name, change.value)));
            }
            py.check_signals()?;
        }
    }

    fn __iter__(changes: PyRef<'_, Self>) -> PyRef<'_, Self> {
        changes
    }

    fn __next__(&mut self, py: Python<'_>) -> PyResult<Option<Change>> {
        if raw::params_reached() == Some(true) { self.wait(py, None) } else { Ok(None) }
    }
}
