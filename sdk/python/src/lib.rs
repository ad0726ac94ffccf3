//! `xjob._native`. A push keeps the interpreter's lock, since giving it up would cost more.

mod params;

use std::cell::RefCell;

use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple, PyType};
use xjob::wire::Type;
use xjob::{Metric, Scope, raw};

/// An id means something only in this process, so the rest is kept for pickling.
struct Declared {
    id: u32,
    /// The name of the function that declared it.
    function: &'static str,
    name: String,
    description: String,
    unit: String,
    scope: String,
    step: f64,
}

fn scope_named(name: &str) -> PyResult<Scope> {
    match name {
        "process" => Ok(Scope::Process),
        "unit" => Ok(Scope::Unit),
        "job" => Ok(Scope::Job),
        _ => {
            Err(PyValueError::new_err(format!("scope is 'process', 'unit' or 'job', not '{name}'")))
        }
    }
}

impl Declared {
    fn cause(&self, wanted: &str, given: impl std::fmt::Display) -> String {
        format!("{} '{}' takes {wanted}, not {given}", self.function, self.name)
    }

    #[cold]
    fn wrong_type(&self, wanted: &str, value: &Bound<PyAny>) -> PyErr {
        match value.get_type().name() {
            Ok(given) => PyTypeError::new_err(self.cause(wanted, given)),
            Err(error) => error,
        }
    }

    #[inline]
    fn number(&self, wanted: &str, value: &Bound<PyAny>) -> PyResult<f64> {
        value.extract().map_err(|error: PyErr| {
            if !error.is_instance_of::<PyTypeError>(value.py()) {
                return error;
            }
            let named = self.wrong_type(wanted, value);
            named.set_cause(value.py(), Some(error));
            named
        })
    }

    #[inline]
    fn push_number(&self, value: &Bound<PyAny>) -> PyResult<()> {
        raw::float(self.id, self.number("a number", value)?);
        Ok(())
    }

    fn fit(&self, wanted: &str, number: f64, value: &Bound<PyAny>) -> PyResult<i64> {
        if (i64::MIN as f64..i64::MAX as f64).contains(&number) && number != i64::MIN as f64 {
            return Ok(number as i64);
        }
        Err(PyOverflowError::new_err(self.cause(wanted, value)))
    }

    /// A call of the declaring function, with the same arguments.
    fn reduce<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let keywords = PyDict::new(py);
        keywords.set_item("description", &self.description)?;
        keywords.set_item("unit", &self.unit)?;
        keywords.set_item("scope", &self.scope)?;
        keywords.set_item("step", self.step)?;
        let function = py.import("xjob")?.getattr(self.function)?;
        let declare =
            py.import("functools")?.call_method("partial", (function,), Some(&keywords))?;
        (declare, (&self.name,)).into_pyobject(py)
    }
}

macro_rules! handle {
    ($(#[$doc:meta])* $class:ident $function:ident $kind:ident { $($methods:tt)* }) => {
        $(#[$doc])*
        #[pyclass(frozen, module = "xjob")]
        struct $class(Declared);

        #[pymethods]
        impl $class {
            $($methods)*

            fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
                self.0.reduce(py)
            }

            fn __repr__(&self) -> String {
                format!("xjob.{}({:?})", self.0.function, self.0.name)
            }
        }

        $(#[$doc])*
        ///
        /// Declaring it again gives the same metric. A value is stored only when it has moved by `step`.
        #[pyfunction]
        #[pyo3(signature = (name, *, description = "", unit = "", scope = "process", step = 0.0))]
        fn $function(
            name: &str,
            description: &str,
            unit: &str,
            scope: &str,
            step: f64,
        ) -> PyResult<$class> {
            let metric = Metric::named(name).description(description).unit(unit).step(step);
            Ok($class(Declared {
                id: raw::declare(&metric.scope(scope_named(scope)?), Type::$kind),
                function: stringify!($function),
                name: name.into(),
                description: description.into(),
                unit: unit.into(),
                scope: scope.into(),
                step,
            }))
        }
    };
}

handle! {
    /// A floating-point number. NaN and infinities are refused and counted.
    Gauge gauge Float {
        #[pyo3(signature = (value, /))]
        fn set(&self, value: &Bound<PyAny>) -> PyResult<()> {
            self.0.push_number(value)
        }
    }
}

/// An argument that can be left out, and for which `None` is still a wrong type.
enum Amount<'py> {
    One,
    Given(Bound<'py, PyAny>),
}

impl<'py> FromPyObject<'_, 'py> for Amount<'py> {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Ok(Self::Given(value.to_owned()))
    }
}

handle! {
    /// A sum that only grows.
    Counter counter Counter {
        /// Adds the amount, or 1.
        #[pyo3(signature = (amount = Amount::One, /))]
        fn add(&self, amount: Amount) -> PyResult<()> {
            match amount {
                Amount::One => raw::float(self.0.id, 1.0),
                Amount::Given(amount) => self.0.push_number(&amount)?,
            }
            Ok(())
        }
    }
}

handle! {
    /// A distribution of numbers that are not negative.
    Histogram histogram Histogram {
        #[pyo3(signature = (value, /))]
        fn record(&self, value: &Bound<PyAny>) -> PyResult<()> {
            self.0.push_number(value)
        }
    }
}

handle! {
    /// A whole number of 64 bits.
    Integer integer Integer {
        #[pyo3(signature = (value, /))]
        fn set(&self, value: &Bound<PyAny>) -> PyResult<()> {
            let whole = value.extract::<i64>().or_else(|_| {
                let number = self.0.number("a whole number", value)?;
                if number.fract() != 0.0 {
                    return Err(PyTypeError::new_err(self.0.cause("a whole number", value)));
                }
                self.0.fit("a number that fits in 64 bits", number, value)
            })?;
            raw::integer(self.0.id, whole);
            Ok(())
        }
    }
}

handle! {
    /// True or false.
    Flag flag Bool {
        #[pyo3(signature = (value, /))]
        fn set(&self, value: &Bound<PyAny>) -> PyResult<()> {
            let number = self.0.number("True or False", value)?;
            if number != 0.0 && number != 1.0 {
                return Err(PyTypeError::new_err(self.0.cause("True or False", value)));
            }
            raw::integer(self.0.id, number as i64);
            Ok(())
        }
    }
}

handle! {
    /// A moment.
    Timestamp timestamp Timestamp {
        /// Takes a datetime, or seconds since the Unix epoch. It is kept to the microsecond.
        #[pyo3(signature = (value, /))]
        fn set(&self, value: &Bound<PyAny>) -> PyResult<()> {
            let seconds = self.0.number("a datetime or seconds", value).or_else(|error| {
                let Some(method) = value.getattr_opt("timestamp")? else { return Err(error) };
                method.call0()?.extract::<f64>()
            })?;
            let whole = self.0.fit("a time from 1678 to 2261", seconds.trunc() * 1e9, value)?;
            let micros = (seconds.fract() * 1e6).round() as i64;
            raw::integer(self.0.id, whole.saturating_add(micros * 1000));
            Ok(())
        }
    }
}

handle! {
    /// Text, which is cut at 1,024 bytes.
    Text text Text {
        #[pyo3(signature = (value, /))]
        fn set(&self, value: &Bound<PyAny>) -> PyResult<()> {
            let text = value.cast::<PyString>().map_err(|_| self.0.wrong_type("a str", value))?;
            raw::text(self.0.id, &text.to_string_lossy());
            Ok(())
        }
    }
}

thread_local! {
    /// This thread's open regions, outermost first: the address of each one's span, and its depth.
    static ENTERED: RefCell<Vec<(usize, u32)>> = const { RefCell::new(Vec::new()) };
}

/// The context manager that `xjob.region` extends.
#[pyclass(frozen, subclass, module = "xjob._native")]
struct Span {
    id: u32,
    name: String,
}

#[pymethods]
impl Span {
    #[new]
    fn new(name: String) -> Self {
        Self { id: raw::region(&name), name }
    }

    fn __enter__(&self) {
        let address = std::ptr::from_ref(self).addr();
        let _ = ENTERED.try_with(|open| open.borrow_mut().push((address, raw::begin(self.id))));
    }

    #[pyo3(signature = (_kind, _error, _traceback, /))]
    fn __exit__(&self, _kind: &Bound<PyAny>, _error: &Bound<PyAny>, _traceback: &Bound<PyAny>) {
        let address = std::ptr::from_ref(self).addr();
        let _ = ENTERED.try_with(|open| {
            let mut open = open.borrow_mut();
            if let Some(index) = open.iter().rposition(|&(other, _)| other == address) {
                raw::end(open[index].1);
                open.truncate(index);
            }
        });
    }

    fn __reduce__<'py>(span: &Bound<'py, Self>) -> (Bound<'py, PyType>, (String,)) {
        (span.get_type(), (span.get().name.clone(),))
    }
}

/// Whether this process runs in a job whose supervisor it can reach.
#[pyfunction]
fn in_job() -> bool {
    xjob::in_job()
}

/// How many of this process's pushes found no room.
#[pyfunction]
fn dropped() -> u64 {
    xjob::dropped()
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::params::{Changes, changes, param};
    #[pymodule_export]
    use super::{
        Counter, Flag, Gauge, Histogram, Integer, Span, Text, Timestamp, counter, dropped, flag,
        gauge, histogram, in_job, integer, text, timestamp,
    };
}
