! Puts a program's own numbers on the timeline of the xjob job that it runs in.
! Compile this file with the program, and link with -lxjob. include/xjob.h describes the calls.
! Trailing blanks of strings are left out.
module xjob
  use, intrinsic :: iso_c_binding
  implicit none
  private

  public :: xjob_metric, xjob_declare, xjob_push, xjob_region_begin, xjob_region_end
  public :: xjob_in_job, xjob_dropped, xjob_param, xjob_change, xjob_next_change

  integer, parameter, public :: XJOB_GAUGE = 1, XJOB_COUNTER = 2, XJOB_HISTOGRAM = 3, &
    XJOB_INTEGER = 4, XJOB_FLAG = 5, XJOB_TIMESTAMP = 6, XJOB_TEXT = 7
  integer, parameter, public :: XJOB_SCOPE_PROCESS = 0, XJOB_SCOPE_UNIT = 1, XJOB_SCOPE_JOB = 2

  type, bind(c) :: handle
    integer(c_int32_t) :: id = 0
  end type

  type :: xjob_metric
    private
    type(handle) :: handle
    ! Gauges, counters and histograms take real numbers, so an integer is converted for them.
    logical :: takes_reals = .false.
  end type

  type, bind(c) :: raw_change
    character(kind=c_char) :: name(129), value(1025)
    logical(c_bool) :: is_set
  end type

  type :: xjob_change
    character(:), allocatable :: name, value
    logical :: is_set = .false.
  end type

  ! xjob_param(name, otherwise) has the type of its second argument.
  interface xjob_param
    module procedure param_double, param_float, param_int64, param_int32, param_logical, param_text
  end interface

  interface xjob_push
    module procedure push_double, push_float, push_int64, push_int32, push_logical, push_text
  end interface

  interface
    type(handle) function c_declare(name, type, description, unit, scope, step) bind(c, name="xjob_declare")
      import
      character(kind=c_char), intent(in) :: name(*), description(*), unit(*)
      integer(c_int), value :: type, scope
      real(c_double), value :: step
    end function

    subroutine c_push(metric, value) bind(c, name="xjob_push")
      import
      type(handle), value :: metric
      real(c_double), value :: value
    end subroutine

    subroutine c_push_integer(metric, value) bind(c, name="xjob_push_integer")
      import
      type(handle), value :: metric
      integer(c_int64_t), value :: value
    end subroutine

    subroutine c_push_text(metric, value) bind(c, name="xjob_push_text")
      import
      type(handle), value :: metric
      character(kind=c_char), intent(in) :: value(*)
    end subroutine

    subroutine c_region_begin(name) bind(c, name="xjob_region_begin")
      import
      character(kind=c_char), intent(in) :: name(*)
    end subroutine

    subroutine xjob_region_end() bind(c, name="xjob_region_end")
    end subroutine

    logical(c_bool) function xjob_in_job() bind(c, name="xjob_in_job")
      import
    end function

    integer(c_int64_t) function xjob_dropped() bind(c, name="xjob_dropped")
      import
    end function

    real(c_double) function c_param(name, otherwise) bind(c, name="xjob_param")
      import
      character(kind=c_char), intent(in) :: name(*)
      real(c_double), value :: otherwise
    end function

    integer(c_int64_t) function c_param_integer(name, otherwise) bind(c, name="xjob_param_integer")
      import
      character(kind=c_char), intent(in) :: name(*)
      integer(c_int64_t), value :: otherwise
    end function

    logical(c_bool) function c_param_flag(name, otherwise) bind(c, name="xjob_param_flag")
      import
      character(kind=c_char), intent(in) :: name(*)
      logical(c_bool), value :: otherwise
    end function

    logical(c_bool) function c_param_text(name, value, size) bind(c, name="xjob_param_text")
      import
      character(kind=c_char), intent(in) :: name(*)
      character(kind=c_char), intent(out) :: value(*)
      integer(c_size_t), value :: size
    end function

    logical(c_bool) function c_next_change(change, timeout_s) bind(c, name="xjob_next_change")
      import
      type(raw_change), intent(out) :: change
      real(c_double), value :: timeout_s
    end function
  end interface

contains

  type(xjob_metric) function xjob_declare(name, type, description, unit, scope, step) result(metric)
    character(*), intent(in) :: name
    integer, intent(in) :: type
    character(*), intent(in), optional :: description, unit
    integer, intent(in), optional :: scope
    real(c_double), intent(in), optional :: step
    character(:), allocatable :: given_description, given_unit
    integer(c_int) :: given_scope
    real(c_double) :: given_step

    given_description = ""
    given_unit = ""
    given_scope = XJOB_SCOPE_PROCESS
    given_step = 0
    if (present(description)) given_description = trim(description)
    if (present(unit)) given_unit = trim(unit)
    if (present(scope)) given_scope = int(scope, c_int)
    if (present(step)) given_step = step
    metric%handle = c_declare(trim(name)//c_null_char, int(type, c_int), given_description//c_null_char, &
      given_unit//c_null_char, given_scope, given_step)
    metric%takes_reals = any(type == [XJOB_GAUGE, XJOB_COUNTER, XJOB_HISTOGRAM])
  end function

  subroutine push_double(metric, value)
    type(xjob_metric), intent(in) :: metric
    real(c_double), intent(in) :: value
    call c_push(metric%handle, value)
  end subroutine

  subroutine push_float(metric, value)
    type(xjob_metric), intent(in) :: metric
    real(c_float), intent(in) :: value
    call c_push(metric%handle, real(value, c_double))
  end subroutine

  subroutine push_int64(metric, value)
    type(xjob_metric), intent(in) :: metric
    integer(c_int64_t), intent(in) :: value
    if (metric%takes_reals) then
      call c_push(metric%handle, real(value, c_double))
    else
      call c_push_integer(metric%handle, value)
    end if
  end subroutine

  subroutine push_int32(metric, value)
    type(xjob_metric), intent(in) :: metric
    integer(c_int32_t), intent(in) :: value
    call push_int64(metric, int(value, c_int64_t))
  end subroutine

  subroutine push_logical(metric, value)
    type(xjob_metric), intent(in) :: metric
    logical, intent(in) :: value
    call push_int64(metric, merge(1_c_int64_t, 0_c_int64_t, value))
  end subroutine

  subroutine push_text(metric, value)
    type(xjob_metric), intent(in) :: metric
    character(*), intent(in) :: value
    call c_push_text(metric%handle, trim(value)//c_null_char)
  end subroutine

  subroutine xjob_region_begin(name)
    character(*), intent(in) :: name
    call c_region_begin(trim(name)//c_null_char)
  end subroutine

  real(c_double) function param_double(name, otherwise)
    character(*), intent(in) :: name
    real(c_double), intent(in) :: otherwise
    param_double = c_param(trim(name)//c_null_char, otherwise)
  end function

  real(c_float) function param_float(name, otherwise)
    character(*), intent(in) :: name
    real(c_float), intent(in) :: otherwise
    param_float = real(param_double(name, real(otherwise, c_double)), c_float)
  end function

  integer(c_int64_t) function param_int64(name, otherwise)
    character(*), intent(in) :: name
    integer(c_int64_t), intent(in) :: otherwise
    param_int64 = c_param_integer(trim(name)//c_null_char, otherwise)
  end function

  integer(c_int32_t) function param_int32(name, otherwise)
    character(*), intent(in) :: name
    integer(c_int32_t), intent(in) :: otherwise
    integer(c_int64_t) :: wide
    wide = param_int64(name, int(otherwise, c_int64_t))
    param_int32 = otherwise
    if (wide >= -huge(otherwise) .and. wide <= huge(otherwise)) param_int32 = int(wide, c_int32_t)
  end function

  logical function param_logical(name, otherwise)
    character(*), intent(in) :: name
    logical, intent(in) :: otherwise
    param_logical = c_param_flag(trim(name)//c_null_char, logical(otherwise, c_bool))
  end function

  function param_text(name, otherwise) result(value)
    character(*), intent(in) :: name, otherwise
    character(:), allocatable :: value
    character(kind=c_char) :: bytes(1025)
    value = otherwise
    if (c_param_text(trim(name)//c_null_char, bytes, size(bytes, kind=c_size_t))) value = from_c(bytes)
  end function

  ! With no timeout it polls.
  logical function xjob_next_change(change, timeout_s)
    type(xjob_change), intent(out) :: change
    real(c_double), intent(in), optional :: timeout_s
    type(raw_change) :: raw
    real(c_double) :: given_timeout
    given_timeout = 0
    if (present(timeout_s)) given_timeout = timeout_s
    xjob_next_change = c_next_change(raw, given_timeout)
    if (.not. xjob_next_change) return
    change%name = from_c(raw%name)
    change%value = from_c(raw%value)
    change%is_set = raw%is_set
  end function

  function from_c(bytes) result(text)
    character(kind=c_char), intent(in) :: bytes(:)
    character(:), allocatable :: text
    integer :: length
    do length = 0, size(bytes) - 1
      if (bytes(length + 1) == c_null_char) exit
    end do
    text = transfer(bytes(:length), repeat(" ", length))
  end function

end module
