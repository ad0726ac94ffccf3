//! Every route of the API, with who may call it.

mod apps;
mod clusters;
mod files;
mod jobs;
mod log;
mod metrics;
mod nodes;
mod params;
mod prometheus;
mod rules;
mod scheduling;
mod scripts;
mod spawn;
mod steering;
mod streams;
mod submit;
mod subscriptions;
mod usage;
mod users;

use hyper::Method;
use xjob_schemas::Right::{Control, Own, Read};

pub(crate) use self::prometheus::Meters;
use crate::http::Access::{Admin, Job, Oneself, Person, Sharer, User};
use crate::http::Route;
pub(crate) use jobs::quick_status;
pub(crate) use users::new_token;

macro_rules! routes {
    ($($method:ident $path:literal $access:expr => $module:ident::$work:ident $summary:literal,)*) => {
        vec![$(Route::new((Method::$method, $path, $access), (stringify!($work), $summary), $module::$work)),*]
    };
}

use routes;

pub(crate) fn table() -> Vec<Route> {
    [core(), params::table(), scripts::table(), files::table(), clusters::table(), apps::table()]
        .into_iter()
        .flatten()
        .collect()
}

fn core() -> Vec<Route> {
    routes! {
        GET "/v1/jobs" User => jobs::list_jobs "A page of the jobs that the caller may read, the newest first",
        POST "/v1/jobs" User => submit::submit "Queue a job; the answer comes once the log has it",
        POST "/v1/job-files" User => submit::submit_file "Queue the jobs of a job file, or show their specs",
        GET "/v1/jobs/{job}" Job(Read) => jobs::show "How a job stands and what it has used",
        PATCH "/v1/jobs/{job}" Job(Control) => steering::update "Change a job that is still waiting",
        GET "/v1/jobs/{job}/status" Job(Read) => jobs::status "A job's state",
        GET "/v1/jobs/{job}/wait" Job(Read) => jobs::wait "Its state, once it has ended or the time is up",
        GET "/v1/jobs/{job}/timeline" Job(Read) => jobs::timeline "Every process that it has had, in columns",
        GET "/v1/jobs/{job}/charts" Job(Read) => jobs::charts "Its metrics over time, boiled down to columns",
        GET "/v1/jobs/{job}/advice" Job(Read) => jobs::advice "What it asked for, what it used, and what to ask for next time",
        GET "/v1/jobs/{job}/trace" Job(Read) => jobs::trace "Its samples as Arrow, or its trace in another format",
        GET "/v1/jobs/{job}/events" Job(Read) => streams::events "Its events, until it ends",
        GET "/v1/jobs/{job}/firings" Job(Read) => streams::firings "Its rules' firings, until it ends",
        GET "/v1/jobs/{job}/logs" Job(Read) => streams::logs "Its output, until it ends",
        POST "/v1/jobs/{job}/cancel" Job(Control) => steering::cancel "End it; the answer comes once it has ended",
        POST "/v1/jobs/{job}/suspend" Job(Control) => steering::suspend "Stop its processes, and start no more",
        POST "/v1/jobs/{job}/resume" Job(Control) => steering::resume "Let it go on",
        POST "/v1/jobs/{job}/hold" Job(Control) => steering::hold "Start no more of it",
        POST "/v1/jobs/{job}/release" Job(Control) => steering::release "Let a job that is held take its turn",
        POST "/v1/jobs/{job}/migrate" Job(Control) => steering::migrate "Warn its units, end them, and start them again on other nodes",
        GET "/v1/jobs/{job}/why" Job(Read) => scheduling::why "What keeps it from each node",
        POST "/v1/jobs/{job}/rerun" Job(Control) => steering::rerun "Queue it again",
        POST "/v1/jobs/{job}/signal" Job(Control) => steering::signal "Signal its processes",
        POST "/v1/jobs/{job}/spawn" Job(Own) => spawn::spawn "Add units to it",
        GET "/v1/jobs/{job}/grants" Job(Read) => steering::list_grants "Who it is shared with",
        PUT "/v1/jobs/{job}/grants/{to}" Sharer => steering::grant "Share it with `user:NAME` or `group:NAME`",
        DELETE "/v1/jobs/{job}/grants/{to}" Sharer => steering::revoke_grant "Take a grant back",
        GET "/v1/jobs/{job}/metrics" Job(Read) => metrics::list_metrics "Its metrics, with their latest values",
        PUT "/v1/jobs/{job}/metrics/{metric}" Job(Control) => metrics::define_metric "Declare a metric",
        DELETE "/v1/jobs/{job}/metrics/{metric}" Job(Control) => metrics::remove_metric "Remove a metric",
        POST "/v1/jobs/{job}/metrics/{metric}/values" Job(Control) => metrics::push_value "Give a metric a value",
        PUT "/v1/jobs/{job}/metrics/{metric}/step" Job(Control) => metrics::set_step "Store a metric only when it moves this much",
        PUT "/v1/jobs/{job}/metrics/{metric}/buffers/{reader}" Job(Control) => metrics::set_buffer "Keep a metric's values for a reader",
        DELETE "/v1/jobs/{job}/metrics/{metric}/buffers/{reader}" Job(Control) => metrics::remove_buffer "Switch that buffer off",
        POST "/v1/jobs/{job}/metrics/{metric}/buffers/{reader}/drain" Job(Control) => metrics::drain_buffer "Take the values out of it",
        PUT "/v1/jobs/{job}/interval" Job(Control) => metrics::set_interval "Change the time between its samples",
        GET "/v1/jobs/{job}/rules" Job(Read) => rules::list_rules "Its rules",
        POST "/v1/jobs/{job}/rules" Job(Control) => rules::add_rule "Add a rule; one with exec is for the owner alone",
        DELETE "/v1/jobs/{job}/rules/{rule}" Job(Control) => rules::remove_rule "Remove a rule; one with exec or webhook is for the owner alone",
        GET "/v1/compare" User => jobs::compare "Two jobs side by side",
        GET "/v1/usage" User => usage::usage "What each user's jobs have used; for others than administrators, their own",
        GET "/v1/reservations" User => scheduling::list_reservations "The reservations, with those that the caller's running jobs have for themselves",
        POST "/v1/reservations" User => scheduling::reserve "Set nodes aside, now or later; it is granted or refused at once",
        GET "/v1/reservations/{reservation}" User => scheduling::show_reservation "One, by its id or name or by a job that is in it",
        POST "/v1/reservations/{reservation}/grow" User => scheduling::grow_reservation "Add nodes, CPUs or time; for its owner or an administrator",
        POST "/v1/reservations/{reservation}/shrink" User => scheduling::shrink_reservation "Give some back",
        DELETE "/v1/reservations/{reservation}" User => scheduling::release_reservation "Release it",
        GET "/v1/limits" User => scheduling::list_limits "Limits and recent use; for others than administrators, their own",
        PUT "/v1/limits" Admin => scheduling::set_default_limits "Replace the limits for all users",
        PUT "/v1/users/{user}/limits" Admin => scheduling::set_limits "Replace one user's limits",
        GET "/v1/nodes" User => nodes::list_nodes "The nodes",
        POST "/v1/nodes/{node}/drain" Admin => nodes::drain_node "Give a node no new work",
        POST "/v1/nodes/{node}/resume" Admin => nodes::resume_node "Give it work again",
        GET "/v1/node-rules" Admin => nodes::list_node_rules "The rules on nodes",
        POST "/v1/node-rules" Admin => nodes::add_node_rule "Add a rule on all nodes",
        DELETE "/v1/node-rules/{rule}" Admin => nodes::remove_node_rule "Remove one",
        GET "/v1/me" User => users::me "Who the caller is",
        GET "/v1/users" Admin => users::list_users "A page of the users, by name",
        GET "/v1/users/{user}" Oneself => users::show_user "A user",
        PUT "/v1/users/{user}" Admin => users::set_user "Add a user, or replace one",
        DELETE "/v1/users/{user}" Admin => users::remove_user "Remove a user, with their credentials and subscriptions",
        GET "/v1/users/{user}/credentials" Oneself => users::list_credentials "A user's tokens and certificates",
        POST "/v1/users/{user}/credentials" Oneself => users::add_credential "Make a token or a certificate, which is shown this once",
        DELETE "/v1/users/{user}/credentials/{credential}" Oneself => users::revoke_credential "Revoke one",
        GET "/v1/subscriptions" Person => subscriptions::list_subscriptions "What the caller is notified of",
        POST "/v1/subscriptions" Person => subscriptions::subscribe "Be notified by webhook or e-mail",
        DELETE "/v1/subscriptions/{subscription}" Person => subscriptions::unsubscribe "End a subscription",
        GET "/metrics" User => prometheus::scrape "The cluster and the server, for Prometheus",
        POST "/v1/log" User => log::log "The caller's part of the log. It is for xjob's own commands and supervisors, and not stable",
    }
}
