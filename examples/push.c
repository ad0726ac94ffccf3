/* cargo build --release -p xjob-c
 * cc -Isdk/c/include examples/push.c target/release/libxjob.a -lpthread -ldl -lm -o push
 * xjob run -- ./push
 */
#include <xjob.h>

int main(void) {
    xjob_metric loss = xjob_gauge("loss");
    xjob_metric steps = xjob_declare("steps", XJOB_COUNTER, "Batches done", NULL, XJOB_SCOPE_PROCESS, 0);
    for (int epoch = 0; epoch < 3; epoch++) {
        xjob_region_begin("epoch");
        xjob_push(loss, 1.0 / (1 << epoch));
        xjob_push(steps, 1);
        xjob_region_end();
    }
    return 0;
}
