#include "ui/window/MainWindow.h"

#include "core/base/Text.h"
#include "core/study/Samples.h"
#include "ui/support/Theme.h"
#include "ui/window/Banner.h"
#include "ui/window/OpenDialog.h"
#include "ui/window/WelcomePage.h"

#include <QApplication>
#include <QCloseEvent>
#include <QFileDialog>
#include <QMenuBar>
#include <QMessageBox>
#include <QMimeData>
#include <QStackedWidget>
#include <QVBoxLayout>

namespace seamline {

namespace {

QString nameForPlanOf(const std::string& model) {
    const std::string name(afterLast(afterLast(model, '/'), ':'));
    return qt(isNamedModel(model) ? name : Path(name).stem().string()) + ".plan.json";
}

} // namespace

MainWindow::MainWindow() : m_pages(new QStackedWidget), m_banner(new Banner), m_progress(new Banner) {
    auto* welcome = new WelcomePage;
    connect(welcome, &WelcomePage::sampleChosen, this, &MainWindow::open);
    connect(welcome, &WelcomePage::browseRequested, this, [this] { ask({}); });
    m_pages->addWidget(welcome);

    auto* central = new QWidget;
    auto* layout = new QVBoxLayout(central);
    layout->setContentsMargins(0, 0, 0, 0);
    layout->setSpacing(0);
    layout->addWidget(m_pages, 1);
    // Below the views, so that it moves nothing under the pointer during a drag.
    m_banner->setProperty("role", "banner");
    layout->addWidget(m_banner);
    layout->addWidget(m_progress);
    setCentralWidget(central);
    connect(&m_opener, &Opener::stopped, this, [this] {
        unsetCursor();
        m_progress->hide();
    });
    connect(&m_opener, &Opener::progressed, this, [this](const QString& text) {
        unsetCursor();
        m_progress->showProgress(text + "…", [this] { m_opener.cancel(); });
    });
    connect(&m_opener, &Opener::opened, this, [this](const Opened& opened) {
        // A new trace takes the plan over, so nothing is lost unless that was edited meanwhile.
        if ((opened.isModified && m_workspace && m_workspace->document().plan() == m_planAtRequest) ||
            mayDiscard())
            replaceWorkspace(new Workspace(opened));
    });
    connect(&m_opener, &Opener::failed, this, &MainWindow::refuse);

    buildMenus();
    setAcceptDrops(true);
    replaceWorkspace(nullptr);
}

// A document signals as it is destroyed, which must not reach a window that is half gone.
MainWindow::~MainWindow() {
    delete std::exchange(m_workspace, nullptr);
}

void MainWindow::buildMenus() {
    QMenu* file = menuBar()->addMenu(tr("&File"));
    file->addAction(tr("Open…"), QKeySequence::Open, this, [this] { ask({}); });
    QMenu* sampleMenu = file->addMenu(tr("Open sample"));
    for (const Sample& sample : samples())
        sampleMenu->addAction(qt(sample.title), this, [this, &sample] { open(qt(sample.reference())); });
    m_traceAgain = file->addAction(tr("Trace again…"), this, [this] {
        const Document& document = m_workspace->document();
        ask(document.traceAt(document.plan().dims));
    });
    file->addSeparator();
    m_needDocument << file->addAction(tr("Save plan"), QKeySequence::Save, this, [this] { save(false); })
                   << file->addAction(tr("Save plan as…"), Qt::CTRL | Qt::SHIFT | Qt::Key_S, this,
                                      [this] { save(true); })
                   << file->addAction(tr("Close"), Qt::CTRL | Qt::Key_W, this, [this] {
                          if (mayDiscard())
                              replaceWorkspace(nullptr);
                      });
    file->addSeparator();
    file->addAction(tr("Quit"), Qt::CTRL | Qt::Key_Q, this, &QWidget::close);

    m_editMenu = menuBar()->addMenu(tr("&Edit"));
    m_viewMenu = menuBar()->addMenu(tr("&View"));
    m_planMenu = menuBar()->addMenu(tr("&Plan"));
    m_runMenu = menuBar()->addMenu(tr("&Run"));
    for (const QMenu* menu : {m_editMenu, m_viewMenu, m_planMenu, m_runMenu})
        m_needDocument << menu->menuAction();
    menuBar()->addMenu(tr("&Help"))->addAction(tr("About Seamline"), this, [this] {
        QMessageBox::about(
            this, tr("About Seamline"),
            tr("Seamline %1 fits PyTorch models on GPUs.").arg(QApplication::applicationVersion()));
    });
}

void MainWindow::open(const QString& reference) {
    request({.reference = reference.toStdString()});
}

void MainWindow::request(OpenRequest request) {
    if (request.python.empty() && !request.reference.starts_with(samplePrefix))
        request.python = OpenDialog::rememberedPython();
    m_planAtRequest = request.keptPlan;
    m_banner->hide();
    m_opener.start(request);
    setCursor(Qt::BusyCursor);
}

void MainWindow::ask(const OpenRequest& start, const QString& problem) {
    auto* dialog = new OpenDialog(start, problem, this);
    connect(dialog, &OpenDialog::requested, this, &MainWindow::request);
    dialog->open();
}

void MainWindow::refuse(const OpenRequest& refused, const QString& message, bool needsTrust) {
    if (!needsTrust) {
        m_banner->showProblem(message, tr("Change…"), [this, refused, message] { ask(refused, message); });
        return;
    }
    m_banner->showProblem(tr("%1 Nothing has run yet.").arg(message), tr("Trust and trace"),
                          [this, trusted = refused]() mutable {
                              trusted.trustsPlan = true;
                              request(trusted);
                          });
}

void MainWindow::replaceWorkspace(Workspace* workspace) {
    // Its actions leave the menus as they are destroyed.
    delete std::exchange(m_workspace, workspace);
    m_banner->hide();
    for (QAction* action : std::as_const(m_needDocument))
        action->setEnabled(workspace != nullptr);
    m_traceAgain->setEnabled(workspace && workspace->document().study().isTraceable());
    updateTitle();
    if (!workspace)
        return;

    m_pages->setCurrentIndex(m_pages->addWidget(workspace));
    workspace->setFocus();
    m_editMenu->addActions(workspace->editActions());
    m_viewMenu->addActions(workspace->viewActions());
    m_planMenu->addActions(workspace->planActions());
    m_runMenu->addActions(workspace->runActions());
    Document& document = workspace->document();
    connect(&document, &Document::fileChanged, this, &MainWindow::updateTitle);
    connect(&document, &Document::refused, this,
            [this](const QString& message) { m_banner->showProblem(message); });
    connect(&document, &Document::traceOffered, this,
            [this](const QString& message, const OpenRequest& offer) {
                m_banner->showProblem(message, tr("Trace at that size"), [this, offer] { request(offer); });
            });
    connect(&document.undoStack(), &QUndoStack::indexChanged, m_banner, &QWidget::hide);
    connect(&workspace->runs(), &RunController::started, m_banner, &QWidget::hide);
    Searches& searches = workspace->searches();
    connect(&searches, &Searches::progressed, this, [this, &searches](const QString& text) {
        m_banner->hide();
        m_progress->showProgress(text, [&searches] { searches.cancel(); });
    });
    connect(&searches, &Searches::ended, m_progress, &QWidget::hide);
    connect(&searches, &QObject::destroyed, m_progress, &QWidget::hide);
    connect(&workspace->runs(), &RunController::ended, this, [this](const QString& message, bool failed) {
        if (failed)
            m_banner->showProblem(message);
    });
}

QString MainWindow::problem() const {
    return m_banner->text();
}

void MainWindow::updateTitle() {
    setWindowTitle(m_workspace ? m_workspace->document().title() + "[*] – Seamline" : "Seamline");
    setWindowModified(m_workspace && m_workspace->document().isModified());
}

bool MainWindow::save(bool asksForName) {
    QString file = m_workspace->document().planFile();
    if (asksForName || file.isEmpty()) {
        QFileDialog dialog(this, tr("Save the plan"), {}, tr("Plans (*.json);;All files (*)"));
        dialog.setAcceptMode(QFileDialog::AcceptSave);
        dialog.setDefaultSuffix("json");
        dialog.selectFile(file.isEmpty() ? nameForPlanOf(m_workspace->document().plan().model) : file);
        if (dialog.exec() != QDialog::Accepted)
            return false;
        file = dialog.selectedFiles().front();
    }
    return m_workspace->document().save(file);
}

bool MainWindow::mayDiscard() {
    if (!m_workspace || !m_workspace->document().isModified())
        return true;
    const auto answer = QMessageBox::question(this, tr("Unsaved plan"), tr("Save the changes to this plan?"),
                                              QMessageBox::Save | QMessageBox::Discard | QMessageBox::Cancel);
    return answer == QMessageBox::Discard || (answer == QMessageBox::Save && save(false));
}

void MainWindow::closeEvent(QCloseEvent* event) {
    event->setAccepted(mayDiscard());
}

void MainWindow::dragEnterEvent(QDragEnterEvent* event) {
    if (event->mimeData()->urls().value(0).isLocalFile())
        event->acceptProposedAction();
}

void MainWindow::dropEvent(QDropEvent* event) {
    open(event->mimeData()->urls().value(0).toLocalFile());
}

} // namespace seamline
