! cargo build --release -p xjob-c
! gfortran sdk/c/xjob.f90 examples/push.f90 target/release/libxjob.a -lpthread -ldl -o push
! xjob run -- ./push
program push
  use xjob
  implicit none
  type(xjob_metric) :: loss, steps
  integer :: epoch

  loss = xjob_declare("loss", XJOB_GAUGE)
  steps = xjob_declare("steps", XJOB_COUNTER, description="Batches done")
  do epoch = 0, 2
    call xjob_region_begin("epoch")
    call xjob_push(loss, 0.5**epoch)
    call xjob_push(steps, 1)
    call xjob_region_end()
  end do
end program
